"""The report of a real run, checked against the rows themselves."""

import re

import numpy as np
import pandas as pd
import pytest

from tests.flows.helpers import run, write_spec
from tests.reports.helpers import dead_links, linked, read, stored
from tests.reports.readback import agrees, assert_shows, fields

SPEC = """
name = "clinics"

[[studies]]
name = "clinics"
path = "clinics.parquet"
split_by = "site"

[[estimands]]
name = "treatment"
kind = "ols"
formula = "y ~ treat"
directions = ["age", "sex", "day"]

[[transfers]]
estimand = "treatment"
source = "clinics/0"
target = "clinics/3"
"""


@pytest.fixture(scope="module")
def rows():
    """The treatment helps, but harms those over 55, of whom each site has more than the last."""
    rng = np.random.default_rng(1)
    site = np.repeat(np.arange(4), 2000)
    old = rng.random(site.size) < 0.1 + 0.04 * site
    age = np.where(old, rng.choice([60, 70], site.size), rng.choice([25, 40, 55], site.size))
    treat = rng.integers(2, size=site.size)
    return pd.DataFrame(
        {
            "site": site,
            "age": age,
            "sex": rng.choice(["f", "m"], site.size),
            "day": pd.Timestamp("2026-01-01") + pd.to_timedelta(rng.integers(90, size=8000), "D"),
            "treat": treat,
            "y": treat * np.where(old, -1.5, 1.0) + rng.normal(size=site.size),
        }
    )


@pytest.fixture(scope="module")
def index(rows, tmp_path_factory):
    folder = tmp_path_factory.mktemp("clinics")
    write_spec(folder, SPEC, clinics=rows)
    run(folder, "--workers", 1)
    return folder / "svengine-out" / "report" / "index.html"


def test_the_opening_sentence_is_true_of_the_rows(index, rows):
    sentence = read(linked(index, "#attention", "clinics ·")).select_one(".headline").text
    before, after, least, most = re.fullmatch(
        r"The effect can turn negative if the share of rows with age above 55 rises from (\S+) to "
        r"(\S+); among your studies it runs from (\S+) to (\S+)\.",
        sentence,
    ).groups()
    old = rows.age > 55
    by_site = old.groupby(rows.site).mean()
    assert all(map(agrees, (before, least, most), (old.mean(), by_site.min(), by_site.max())))
    share = float(after.rstrip("%")) / 100
    weights = np.where(old, share / old.mean(), (1 - share) / (1 - old.mean()))
    slope, _ = np.polyfit(rows.treat, rows.y, 1, w=np.sqrt(weights))
    assert slope == pytest.approx(0, abs=0.04)  # from 0.6; the shares are rounded and summed


def test_every_page_is_drawn_and_agrees_with_the_warehouse(index):
    assert dead_links(index) == []
    pages = list((index.parent / "pages").iterdir())
    assert len(pages) == 5 + 1 + 1
    for page in pages:
        assert not re.search(r"could not be drawn|\b(None|nan|inf)\b", page.read_text("utf-8"))
    for unit in stored(index.parents[1], "FROM rankings"):
        facts = read(linked(index, "#ranking", f"{unit['study']} ·")).select("main > .facts dd")
        assert_shows([facts[0], facts[-1]], fields(unit, "estimate estimate_low estimate_high kl"))
