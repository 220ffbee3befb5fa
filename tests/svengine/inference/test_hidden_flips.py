"""Flips that a direction's cells hide must not pass for `stable`."""

import numpy as np
import pandas as pd
import pytest

import svengine as sv
from benchmarks.calibration import hidden

MEAN = sv.Mean("y")


@pytest.mark.parametrize("design", hidden.DESIGNS, ids=lambda design: design.label)
def test_a_hidden_flip_is_seldom_called_stable(design):
    assert hidden.share_stable(design, 25) <= 0.2


def weekdays(weekend_effect):
    random = np.random.default_rng(0)
    day = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(112, size=4_000), "D")
    y = np.where(day.day_of_week > 4, weekend_effect, 1.0) + random.normal(size=4_000)
    return pd.DataFrame({"day": day, "y": y})


def test_weekends_inside_bins_of_a_week_are_seen_and_named():
    audit = sv.audit(weekdays(-0.5), MEAN, ["day"])
    assert audit.verdict == "undetermined" and "share a bin" in audit.reason
    # A weekend share of two thirds gives a mean of 0.
    truth = np.exp(-(2 / 3 * np.log(2 / 3 * 7 / 2) + 1 / 3 * np.log(1 / 3 * 7 / 5)))
    assert audit.results["day"].ci_high >= truth - 0.02 and audit.rows_needed is None
    assert sv.audit(weekdays(1.0), MEAN, ["day"], False).verdict == "stable"


@pytest.mark.parametrize("cluster", [None, "site"])
def test_a_rare_level_counts_only_if_it_differs(cluster):
    level = np.repeat(["a", "b", "rare"], [120, 72, 8])
    df = pd.DataFrame(
        {"e": level, "y": np.tile([0.5, 1.2, 1.5, 0.8], 50), "site": np.arange(200) // 2}
    )
    assert sv.audit(df, MEAN, ["e"], cluster=cluster).verdict == "stable"
    df.loc[df.e == "rare", "y"] -= 4
    assert sv.s_value(df, MEAN, "e", bins="levels").s > 0.7
    audit = sv.audit(df, MEAN, ["e"], cluster=cluster)
    assert audit.verdict == "undetermined" and audit.results["e"].ci_high > 0.7
    assert "rare" not in " ".join(audit.results["e"].cells.cell)


@pytest.mark.parametrize("estimand", [sv.OLS("y ~ t"), sv.GLM("y ~ t")])
def test_cells_that_agree_by_chance_are_still_a_direction(estimand):
    rows = [(g, t, i < events) for g in "ab" for t, events in ((0, 2), (1, 7)) for i in range(10)]
    df = pd.DataFrame(rows, columns=["g", "t", "y"]).astype({"y": int})
    audit = sv.audit(df, estimand, ["g", "t"])
    assert audit.results["g"].movable and not audit.results["t"].movable
    assert audit.verdict != "no_directions" and audit.worst_direction == "g"
