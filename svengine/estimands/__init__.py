"""What is estimated. Each estimand binds to a sample as a model that the solvers reweight."""

from svengine.estimands.ate import ATE
from svengine.estimands.base import Estimand
from svengine.estimands.correlation import Correlation
from svengine.estimands.custom import Custom
from svengine.estimands.glm import GLM
from svengine.estimands.iv import IV
from svengine.estimands.ols import OLS
from svengine.estimands.prediction import Coverage, Risk
from svengine.estimands.ratio import Ratio
from svengine.estimands.summaries import Mean, Quantile

KINDS: dict[str, type[Estimand]] = {
    kind.__name__.lower(): kind
    for kind in (Mean, OLS, GLM, IV, ATE, Ratio, Correlation, Quantile, Risk, Coverage, Custom)
}
