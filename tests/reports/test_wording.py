from types import SimpleNamespace

import pytest

from reports.views.headline import shift_in_words
from tests.reports.helpers import Run, linked, read


@pytest.mark.parametrize(
    ("study", "sentence"),
    [
        (
            "sites ·",
            "The effect can turn negative if the share of rows with age above 55 rises from 12% "
            "to 41%; among your studies it runs from 8% to 19%.",
        ),
        ("fragile", "rises from 12% to 41%."),
        ("stable", "The effect stays positive under any modest shift in age, sex or region."),
        ("violated", "is already on the wrong side of 0."),
        ("not_significant", "cannot be told apart from 0."),
        ("no_directions", "no audited variable could put that to the test."),
        ("undetermined", "here, but these data cannot tell if it would stay positive elsewhere."),
    ],
)
def test_each_verdict_has_its_sentence(index, study, sentence):
    assert read(linked(index, "#ranking", study)).select_one(".headline").text.endswith(sentence)


def test_noise_is_never_the_finding(index):
    """In the made-up results, sex has the highest s of all but fails the noise test."""
    overview, page = read(index), read(linked(index, "#ranking", "fragile study"))
    assert "sex" not in overview.select_one("#attention").text
    assert "sex" not in page.select_one(".lead").text
    assert [row.th.text for row in page.select("#directions tbody tr:not(.quiet)")] == ["age"]
    rows = {row.a.text: row.text for row in overview.select("#ranking tbody tr")}
    assert "age not a finding" in rows["undetermined study · x"]
    assert "along age, sex and region" in rows["stable study · x"]
    lead = read(linked(index, "#across", "4 parts")).select_one(".lead").text
    assert "a shift in age 2.4 times as large as any among your 4 studies" in lead
    assert "sex" not in lead


def test_attention_comes_before_the_ranking(index):
    page = read(index)
    sections = [section["id"] for section in page.select("section")]
    assert sections[:4] == ["attention", "changes", "failures", "ranking"]
    assert "The outcome is constant" in page.select_one("#failures").text
    assert "There are too few rows" in page.select_one("#skipped").text


def test_thresholds_and_unreachable_flips_are_said_in_words(tmp_path):
    run = Run()
    run.unit("loss", kind="risk", estimate=0.2, threshold=0.25)
    tables = run.unit("fixed", verdict="stable", s=0.0, kl=float("inf"))
    tables["s_values"][0] |= {"status": "unreachable", "s": 0.0, "kl": float("inf"), "ess": None}
    index = run.report(tmp_path)
    assert "The risk can rise above 0.25 if" in read(linked(index, "#ranking", "loss")).text
    assert "unreachable" in read(index).select("#ranking tbody tr")[1].text
    assert "no reweighting flips it" in read(linked(index, "#ranking", "fixed")).text


def test_a_pool_whose_next_study_could_flip_needs_attention(tmp_path):
    run = Run()
    for study in "abc":
        run.unit(study, verdict="stable")
    run.pool()["pools"][0]["pi_low"] = -0.2
    index = run.report(tmp_path)
    assert "could be negative: expect −0.20 to 1.68" in read(index).select_one("#attention").text
    assert "could be negative" in read(linked(index, "#attention", "3")).select_one(".lead").text


def test_a_transfer_opens_with_the_spread_between_studies_and_lists_flag_caveats(tmp_path):
    run = Run()
    for study in "abc":
        run.unit(study)
    run.pool()["pools"][0]["notes"] = ["The interval is too narrow."]
    run.transfer("a", "b")
    index = run.report(tmp_path)
    overview, page = read(index), read(linked(index, "#transfers", "a"))
    assert page.select_one(".headline").text.endswith("expect −0.12 to 1.61.")
    assert "expect −0.12 to 1.61" in overview.select_one("#transfers").text
    assert "1 caveat" in overview.select_one("#across").text
    assert "caveat" not in overview.select_one("#transfers").text


def test_a_cell_with_no_information_says_so(tmp_path):
    run = Run()
    run.unit("a")["cells"][0] |= {"effect": None, "effect_se": None}
    page = read(linked(run.report(tmp_path), "#ranking", "a"))
    assert page.select_one("#shifts tbody tr").select("td")[-1].text == "cannot be estimated"


def cells(*rows):
    names = ("cell", "low", "high", "share", "shifted_share")
    return [SimpleNamespace(**dict(zip(names, row, strict=True))) for row in rows]


def levels(**shares):
    return cells(*[(name, None, None, *pair) for name, pair in shares.items()])


@pytest.mark.parametrize(
    ("shift", "words"),
    [
        (levels(f=(0.5, 0.2), m=(0.5, 0.8)), "v = m rises from 50% to 80%"),
        (levels(a=(0.2, 0.4), b=(0.2, 0.4), c=(0.6, 0.2)), "v = c falls from 60% to 20%"),
        (levels(f=(0.5, 0.499), m=(0.5, 0.501)), "v = m rises from 50.00% to 50.10%"),
        (cells(("0", 0, 0, 0.7, 0.4), ("1", 1, 1, 0.3, 0.6)), "v = 1 rises from 30% to 60%"),
        (
            cells(("", 1950, 1985, 0.3, 0.6), ("", 1986, 1999, 0.7, 0.4)),
            "v up to 1985 rises from 30% to 60%",
        ),
        (
            cells(("", 1, 2, 0.3, 0.45), ("", 3, 4, 0.4, 0.1), ("", 5, 6, 0.3, 0.45)),
            "v from 3 to 4 falls from 40% to 10%",
        ),
        (
            levels(**{f"2026-0{m}-01 to 2026-0{m}-28": (0.25, m / 10) for m in (1, 2, 3, 4)}),
            "v from 2026-03-01 to 2026-04-28 rises from 50% to 70%",
        ),
        (
            cells(("", 1, 2, 0.4, 0.2), ("", 3, 4, 0.4, 0.2), ("(missing)", None, None, 0.2, 0.6)),
            "v = (missing) rises from 20% to 60%",
        ),
    ],
)
def test_a_shift_is_summed_up_by_one_share(shift, words):
    assert shift_in_words("v", shift, []) == f"the share of rows with {words}"


def test_a_scattered_shift_does_not_claim_that_one_share_is_enough():
    shift = levels(**{f"level{i}": (0.05, 0.09 if i % 2 else 0.01) for i in range(20)})
    assert "among other changes" in shift_in_words("school", shift, [])


@pytest.mark.parametrize(
    ("cuts", "ending"),
    [((40, 57), "from about 11% to 31%"), ((10, 20), "rises from 30% to 60%")],
)
def test_a_range_off_the_shared_grid_is_read_between_its_points_or_not_at_all(cuts, ending):
    ranges = [
        SimpleNamespace(along="v", cut=cut, above_min=low, above_max=low + 0.2)
        for cut, low in zip(cuts, (0.27, 0.1), strict=True)
    ]
    shift = cells(("", 18, 55, 0.7, 0.4), ("", 57, 90, 0.3, 0.6))
    assert shift_in_words("v", shift, ranges).endswith(ending)
