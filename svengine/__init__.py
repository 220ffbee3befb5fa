"""Will this finding survive in another population? Exact s-values and what follows from them."""

from svengine.api import audit, audit_terms, s_value, shift_curve, terms
from svengine.data.sample import Sample
from svengine.display import ShiftCurve
from svengine.errors import (
    AbsentLevelError,
    ArgumentError,
    ColumnError,
    DataError,
    NotEstimableError,
    SolverError,
    SvengineError,
    TooLargeError,
)
from svengine.estimands import (
    ATE,
    AUC,
    GLM,
    IV,
    OLS,
    RMST,
    Correlation,
    Coverage,
    Cox,
    Custom,
    Estimand,
    Fitted,
    Lift,
    Mean,
    Quantile,
    Ratio,
    Risk,
    Survival,
)
from svengine.forecast import Forecast
from svengine.inference.learned import Learned
from svengine.meta.across import AcrossStudies, across_studies, combine_studies
from svengine.meta.pooling.analysis import MetaAnalysis, meta_analysis
from svengine.meta.pooling.effect_sizes import effect_sizes
from svengine.meta.summary import summarise_study
from svengine.meta.unaudited import summarise_failure
from svengine.models.base import LinearModel, Model
from svengine.models.parts import Evaluation
from svengine.results import Audit, SValue
from svengine.transfer.moments import transfer, worth_collecting
from svengine.transfer.results import RiskTransfer, Transfer
from svengine.transfer.risk.adaptation import risk_transfer

__version__ = "0.3.0"
# Raised whenever a change alters results, so that stored ones are computed again.
METHOD_VERSION = 5
