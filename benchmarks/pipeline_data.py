"""The six hypotheses of the Pipeline project, each replicated in 12 to 17 labs.

Data: Schweinsberg et al. (2016), as prepared by Jin, Egami and Rothenhäusler.
"""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

import svengine as sv

COVARIATES = ["ideology", "gender", "yearbirth", "parented"]
# File: the outcome, and for an experiment its column of conditions and the two compared.
HYPOTHESES = {
    "1_bigot_misanthrope": ("bigot_personjudge", "condition", (1, 0)),
    "3_bad_tipper": ("tipper_personjudg", "condition", (1, 0)),
    "5_moral_inversion": ("moralgood", "mi_condition", (1, 3)),
    "6_moral_cliff": ("mc_dishonesty - mc_ps_dishonesty", None, ()),
    "8_burn_in_hell": ("BIH_executives - BIH_vandals", None, ()),
    "9_presumption_guilt": ("companyevaluation", "pg_condition", (1, 4)),
}


def hypotheses(folder: Path) -> Iterator[tuple[str, dict[int, pd.DataFrame], sv.Estimand]]:
    """Each one's number, its labs' tables with the covariates left as typed, and its effect."""
    for name, (outcome, condition, compared) in HYPOTHESES.items():
        data = pd.read_csv(folder / f"{name}.csv")
        data = data.rename(columns={"pltclideo": "ideology", "poltclid": "ideology"})
        data["y"] = data.eval(outcome)
        estimand: sv.Estimand = sv.Mean("y")
        if condition:
            data = data[data[condition].isin(compared)]
            data["treated"] = (data[condition] == compared[0]).astype(int)
            estimand = sv.OLS("y ~ treated", term="treated")
        yield name[0], dict(list(data.dropna(subset="y").groupby("datacollection"))), estimand
