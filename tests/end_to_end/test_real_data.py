"""Public data sets, as they are, through `svengine run`."""

import html
import re

import pandas as pd
import pytest
import statsmodels.formula.api as smf

import svengine as sv
from svengine.display import format_s
from tests.flows.helpers import read, results_of, run, write_spec

PIPELINE = {  # file, rows to keep, effect
    1: ("1_bigot_misanthrope", "", "bigot_personjudge ~ condition"),
    3: ("3_bad_tipper", "", "tipper_personjudg ~ condition"),
    5: ("5_moral_inversion", "mi_condition IN (1, 3)", "moralgood ~ first"),
    6: ("6_moral_cliff", "", "mc_dishonesty - mc_ps_dishonesty"),
    8: ("8_burn_in_hell", "", "BIH_executives - BIH_vandals"),
    9: ("9_presumption_guilt", "pg_condition IN (1, 4)", "companyevaluation ~ first"),
}


def wine_spec(paths, formula):
    studies = "".join(f"[[studies]]\nname = '{n}'\npath = '{path}'\n" for n, path in paths.items())
    estimand = f"[[estimands]]\nname = 'quality'\nkind = 'ols'\nformula = '{formula}'\n"
    return f"name = 'wine'\n{studies}{estimand}directions = ['alcohol', 'pH']\ncurves = false"


def test_the_view_the_page_and_python_agree_on_the_wines(shared, tmp_path):
    files = {
        name: shared / "data" / "wine" / f"winequality-{name}.csv" for name in ("red", "white")
    }
    wines = {name: pd.read_csv(file, sep=";") for name, file in files.items()}
    formula = "quality ~ " + " + ".join(f"`{name}`" for name in wines["red"].columns[:-1])
    write_spec(tmp_path, wine_spec({n: f"{n}.parquet" for n in wines}, formula), **wines)
    run(tmp_path, "--workers", 1)

    audits = {
        (name, term): sv.audit(wine, sv.OLS(formula, term), ["alcohol", "pH"], curves=False)
        for name, wine in wines.items()
        for term in sv.terms(wine, sv.OLS(formula))
    }
    ranking = read(tmp_path, "FROM rankings ORDER BY rank")
    assert list(ranking["rank"]) == list(range(1, 23))
    order = sorted(audits, key=lambda unit: audits[unit].rank_key)
    assert list(zip(ranking.study, ranking.term, strict=True)) == order
    assert list(ranking.verdict) == [audits[unit].verdict for unit in order]
    assert list(ranking.s) == pytest.approx([audits[unit].s for unit in order], rel=1e-6)

    page = (tmp_path / "svengine-out" / "report" / "index.html").read_text(encoding="utf-8")
    rows = iter(html.unescape(re.sub("<[^>]*>", " ", row)) for row in page.split("<tr"))
    for unit in ranking.itertuples():  # `rows` is used up as it goes, so the order counts
        assert any(all(x in row for x in (unit.study, unit.term, format_s(unit.s))) for row in rows)

    from_parquet = results_of(tmp_path)
    write_spec(tmp_path, wine_spec(files, formula))
    run(tmp_path, "--workers", 1)
    assert results_of(tmp_path) == from_parquet


def test_stata_files_are_audited_as_they_are(shared, tmp_path):
    files = {name: shared / "data" / "nsw" / f"{name}.dta" for name in ("nsw", "nsw_dw")}
    studies = "".join(f"[[studies]]\nname = '{n}'\npath = '{path}'\n" for n, path in files.items())
    estimand = """
[[estimands]]
name = "earnings"
kind = "ols"
formula = "re78 ~ treat"
directions = ["age", "education", "re74"]
"""
    write_spec(tmp_path, f"name = 'nsw'\n{studies}{estimand}")
    run(tmp_path)
    units = read(tmp_path, "FROM rankings").set_index("study")
    for name, file in files.items():
        fit = smf.ols("re78 ~ treat", pd.read_stata(file)).fit(cov_type="HC1")
        assert units.estimate[name] == pytest.approx(fit.params["treat"])
        assert units.std_error[name] == pytest.approx(fit.bse["treat"])
    assert list(read(tmp_path, "FROM s_values WHERE along = 're74'").study) == ["nsw_dw"]


def pipeline_tables(folder, number):
    file, where, effect = PIPELINE[number]
    study = f"[[studies]]\nname = 'h{number}'\npath = '{folder / file}.csv'\n"
    study += "split_by = 'datacollection'\n"
    study += "rename = { poltclid = 'pltclideo' }\n" if number in (5, 8) else ""
    if where:
        study += f"where = '{where}'\nderive = {{ first = '({where.split()[0]} = 1)::int' }}\n"
    estimand = f"[[estimands]]\nname = 'h{number}'\nstudies = ['h{number}']\ncurves = false\n"
    estimand += "directions = ['pltclideo', 'gender', 'parented', 'yearbirth']\n"
    if "~" in effect:
        return f"{study}{estimand}kind = 'ols'\nformula = '{effect}'\n"
    study += f"derive = {{ gap = '{effect}' }}\n"
    return f"{study}{estimand}kind = 'mean'\ncolumn = 'gap'\nthreshold = 0\n"


def test_one_spec_audits_six_hypotheses_by_lab_and_matches_metafor(shared, tmp_path):
    tables = "".join(pipeline_tables(shared / "data" / "pipeline", number) for number in PIPELINE)
    write_spec(tmp_path, f"name = 'pipeline'\n{tables}")
    run(tmp_path, "--workers", 1)
    pools = read(tmp_path, "FROM meta_analyses").set_index("estimand")
    assert sorted(pools.index) == [f"h{number}" for number in PIPELINE]
    assert pools.k.between(11, 17).all()
    figures = pools[["estimate", "ci_low", "ci_high", "tau2"]].round(3)
    assert list(figures.loc["h5"]) == [0.790, 0.486, 1.094, 0.089]
    assert list(figures.loc["h6"])[:3] == [-0.874, -0.949, -0.798]
