"""audit.toml: its tables, and reading it with every problem named."""

from flows.errors import SpecError
from flows.spec.estimands import EstimandSpec, LearnedSpec
from flows.spec.loading import load_spec, salvage_spec
from flows.spec.tables import (
    DataTable,
    EstimatesSpec,
    PublishedSpec,
    Spec,
    StudySpec,
    TransferSpec,
)
