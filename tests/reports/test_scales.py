import math

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from reports.charts import ForestRow, forest_scale
from reports.scales import Scale
from svengine.display import Notation

quick = settings(derandomize=True, max_examples=150, deadline=None)
sizes = st.floats(1e-30, 1e30)


def number(label):
    return float(label.replace("−", "-").replace(",", ""))


@quick
@given(st.lists(sizes | sizes.map(lambda size: -size) | st.just(0.0), min_size=1, max_size=4))
@example([1e6, 1e6 + 0.01])
@example([0.1 + 0.2, 0.3])
def test_a_scale_shows_every_value_and_its_labels_are_true(values):
    scale = Scale.around([*values, None, math.inf, math.nan])
    assert all(0 < scale(value) < 100 for value in values)
    ticks = scale.ticks()
    assert 2 <= len({label for _, label in ticks}) == len(ticks) <= 6
    for position, label in ticks:
        assert scale(number(label)) == pytest.approx(position, abs=0.11)


@quick
@given(st.floats(-20, 20), st.floats(1e-4, 40))
def test_a_ratio_is_marked_as_a_ratio(low, width):
    scale = Scale(low, low + width, Notation("ratio"))
    assert len(scale.ticks()) >= 2
    for position, label in scale.ticks():
        assert scale(math.log(number(label))) == pytest.approx(position, abs=0.11)


def test_one_wild_study_does_not_squeeze_the_forest():
    estimates = [0.8, 0.9, 1.0, 1.1, 1.2, 400.0]
    forest_rows = [ForestRow("", each, each - 0.3, each + 0.3) for each in estimates]
    scale = forest_scale(forest_rows, [0.0, 1.0], Notation())
    assert scale.low < 0 and 1.5 < scale.high < 2
