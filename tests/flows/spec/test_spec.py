import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flows.spec import SpecError, load_spec, salvage_spec
from svengine.estimands import KINDS
from tests.flows.helpers import SITES_SPEC, parse_spec

FOLDER = Path("/audits")


def problems(text):
    with pytest.raises(SpecError) as caught:
        parse_spec(text, FOLDER)
    return str(caught.value)


def test_paths_start_at_the_spec():
    assert parse_spec(SITES_SPEC, FOLDER).studies[0].path == FOLDER / "trial.parquet"


def test_a_spec_saved_by_notepad_loads(tmp_path):
    file = tmp_path / "audit.toml"
    file.write_text(SITES_SPEC, encoding="utf-8-sig", newline="\r\n")
    assert load_spec(file).name == "trial"


def test_term_is_short_for_terms():
    spec = parse_spec(SITES_SPEC.replace('terms = ["treat"]', 'term = "treat"'), FOLDER)
    assert spec.estimands[0].terms == ["treat"]
    assert spec.estimands[0].arguments == {"formula": "y ~ treat + age"}


TRANSFER = '[[transfers]]\nestimand = "effect"\nsource = "trial/1"\n'


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("split_by", "splitby", "studies 'trial', splitby: unknown key. Did you mean 'split_by'?"),
        ("formula", "formual", "Did you mean 'formula'?"),
        ("[[estimands]]", "[[estimand]]", "Did you mean 'estimands'?"),
        ("[[studies]]", "[studies]", "[[studies]], in double brackets"),
        ('"ols"', '"olls"', "unknown kind 'olls'. Did you mean 'ols'?"),
        ('"y ~ treat + age"', "3", "formula should be text"),
        ('"y ~ treat + age"', '"y ~ __import__(1)"', "__import__"),
        ('path = "trial.parquet"', "", "path: this key is required"),
        ("curves = false", 'curves = "no"', "curves: input should be a valid boolean, not 'no'"),
        ("curves = false", "threshold = nan", "finite"),
        ("curves = false", 'bins = "level"', "'levels'"),
        ("curves = false", "directions = [3]", "directions"),
        ("curves = false", 'directions = [{ learnt = ["age"] }]', "Did you mean 'learned'?"),
        ("curves = false", 'studies = ["trail"]', "no study 'trail'. Did you mean 'trial'?"),
        ("curves = false", 'moderators = ["year"]', "no attribute 'year'"),
        ("curves = false", "curves = ", "not valid TOML"),
        (
            "curves = false",
            '[[studies]]\nname = "trial"\npath = "b.csv"',
            "2 tables have this name",
        ),
        ("curves = false", '[[studies]]\nname = "trial/1"\npath = "b.csv"', "belong to its parts"),
        ("curves = false", TRANSFER + 'target = "nowhere"', "no study 'nowhere'"),
        ("curves = false", TRANSFER + "target = { mean = { age = 1 } }", "Did you mean 'means'?"),
        ("curves = false", TRANSFER + 'target = "trial/2"\ngamma = 1', "does not take gamma"),
        (
            "curves = false",
            TRANSFER + 'target = { means = { age = 1 } }\nmethod = "risk"',
            "labelled target rows",
        ),
    ],
)
def test_a_mistake_is_named(old, new, expected):
    assert expected in problems(SITES_SPEC.replace(old, new))


def test_a_mean_must_state_its_threshold():
    text = SITES_SPEC + '[[estimands]]\nname = "level"\nkind = "mean"\ncolumn = "y"\n'
    assert "needs a threshold" in problems(text)
    assert parse_spec(text + "threshold = 0", FOLDER).estimands[1].threshold == 0


def test_one_mistake_hides_no_other():
    text = SITES_SPEC.replace("split_by", "splitby").replace("curves", "curve")
    assert len(problems(text + 'cutoff = 2\nstudies = ["x"]').splitlines()) == 4


@given(
    st.sampled_from(["terms", "directions", "bins", "studies", "kind", "term", "export_weights"]),
    st.sampled_from(
        ["1", "-1.5", "true", '""', "[]", "[[]]", "{}", "[{}]", "2020-01-01", '["a", 1]']
    ),
)
def test_any_value_is_accepted_or_refused_as_a_spec_error(key, value):
    lines = [line for line in SITES_SPEC.splitlines() if not line.startswith(key)]
    try:
        spec = parse_spec("\n".join([*lines, f"{key} = {value}"]), FOLDER)
    except SpecError as error:
        assert "estimands 'effect'" in str(error)
    else:
        assert spec.estimands[0].build().columns


@pytest.mark.parametrize(
    "comment",
    [
        "postgresql://me:hunter2@db/x",
        "s3://k:hunter2/+@b",
        "PGPASSWORD='hunter2'",
        "?password=hunter2",
    ],
)
def test_a_password_in_a_comment_is_not_kept(comment):
    text = parse_spec(f"# was {comment}\n{SITES_SPEC}", FOLDER).text
    assert "hunter2" not in text and text.endswith(SITES_SPEC)


def test_a_file_that_is_not_toml_still_says_whom_to_notify(tmp_path):
    (tmp_path / "audit.toml").write_text('notify = "slack-webhook/a"\n' + SITES_SPEC + "curves = ")
    spec, [problem] = salvage_spec(tmp_path / "audit.toml")
    assert (spec.name, spec.notify, "not valid TOML" in problem) == (
        "trial",
        "slack-webhook/a",
        True,
    )


@pytest.mark.parametrize("kind", KINDS)
def test_the_manual_lists_every_key_of_every_kind(kind):
    page = (Path(__file__).parents[3] / "docs" / "spec.md").read_text("utf-8")
    [row] = [line for line in page.splitlines() if re.match(rf"\|[^|]*`{kind}`", line)]
    assert [key for key in KINDS[kind].spec_keys() if f"`{key}`" not in row + "`term`"] == []


@pytest.mark.parametrize("keys", ['kind = "survival"\nat = 1', 'kind = "rmst"\nhorizon = 1'])
def test_survival_without_an_arm_needs_a_threshold(keys):
    text = f'{SITES_SPEC}[[estimands]]\nname = "s"\ntime = "t"\nevent = "e"\n{keys}\n'
    assert parse_spec(text + 'arm = "treat"', FOLDER).estimands[1].threshold == 0
    with pytest.raises(SpecError, match="needs a threshold"):
        parse_spec(text, FOLDER)
