"""The estimand that docs/architecture.md adds gets everything, with no other file touched."""

from unittest.mock import patch

import pytest
from scipy.stats import gmean

import svengine as sv
from tests.flows.helpers import parse_spec
from tests.svengine.helpers import simulated
from tests.test_docs import ROOT, blocks

SPEC = """
name = "new"
studies = [{ name = "one", path = "one.csv" }]
estimands = [{ name = "cost", kind = "geometric_mean", column = "cost", threshold = 1 }]
"""


def test_it_works_from_a_spec_in_a_transfer_and_in_a_pool(tmp_path):
    with patch.dict(sv.estimands.KINDS):
        exec("\n".join(blocks(ROOT / "docs/architecture.md", "python")[:2]), {})
        estimand = parse_spec(SPEC, tmp_path).estimands[0].build()
    one, two = simulated(), simulated(seed=1).query("e > -1")
    assert "geometric mean of cost" in sv.audit(one, estimand, ["e"], threshold=1).headline
    moved = sv.transfer(one, two, estimand, ["e"])
    assert moved.estimate == pytest.approx(gmean(one.cost, weights=moved.weights))
    assert sv.across_studies({1: one, 2: two}, estimand, ["e"], threshold=1).pooled.k == 2
