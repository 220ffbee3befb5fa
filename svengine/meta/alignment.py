"""Studies are pooled only on one scale, and with their contrast the same way round."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from svengine.display import format_list
from svengine.meta.summary import Summary
from svengine.quantity import Quantity

_BETWEEN = " − "  # the two sides of a contrast


def aligned(summaries: Mapping[Any, Summary]) -> tuple[dict[Any, Summary], Quantity, list[str]]:
    """The summaries on the commonest scale and contrast, that quantity, and notes on the rest.

    A study with the opposite contrast is turned round. One that cannot be is marked as left out.
    """
    said = {study: _quantity(each) for study, each in summaries.items()}
    # A study whose counts happen to be 0 or 1 calls its rate ratio a risk ratio.
    audited = {study: said[study] for study, each in summaries.items() if "quantity" in each}
    if any(each.scale == "log rate ratio" for each in audited.values()):
        as_rate = partial(replace, scale="log rate ratio", shown_scale="rate ratio")
        said |= {s: as_rate(each) for s, each in audited.items() if each.scale == "log risk ratio"}
    usable = [said[study] for study, each in summaries.items() if "left_out" not in each]
    usable = _commonest([each for each in usable if each.scale] or usable, "scale")
    common = _commonest([each for each in usable if each.contrast] or usable, "contrast")
    pooled = common[0] if common else Quantity()
    sides, result = pooled.contrast.split(_BETWEEN), dict(summaries)
    turned, renamed = [], set()
    for study, own in said.items():
        theirs, summary = own.contrast.split(_BETWEEN), summaries[study]
        if "left_out" in summary:
            continue
        if own.scale not in ("", pooled.scale):
            why = f"its scale is {own.scale}, and the others' {pooled.scale}"
            result[study] = {**summary, "left_out": why, "tally": None}
        elif own.contrast in ("", pooled.contrast):
            continue
        elif theirs == sides[::-1] and pooled.shown_as != "percent":  # a lift has no mirror image
            result[study] = _turned(summary)
            turned.append(study)
        elif {*theirs} & {*sides}:
            why = f"its contrast is {own.contrast}, and the others' {pooled.contrast}"
            result[study] = {**summary, "left_out": why, "tally": None}
        else:
            renamed.add(own.contrast)
    notes = []
    if turned:
        named = format_list(turned, most=6)
        notes.append(f"The opposite contrast was turned round to {pooled.contrast} in: {named}.")
    if renamed:
        others = "; ".join(sorted(renamed)[:5])
        notes.append(f"Some studies name their arms {others}, taken to mean {pooled.contrast}.")
    return result, pooled, notes


def _quantity(summary: Summary) -> Quantity:
    """A published study may state its `scale` and `contrast`."""
    if "quantity" in summary:
        return Quantity(**summary["quantity"])
    scale = summary.get("scale") or ""
    return Quantity(
        contrast=(summary.get("contrast") or "").replace(" - ", _BETWEEN),
        scale=scale,
        shown_as="ratio" if scale.startswith("log ") else "number",
        shown_scale=scale.removeprefix("log "),
    )


def _commonest(quantities: list[Quantity], field: str) -> list[Quantity]:
    """Those that share the commonest value of a field; of equally common values, the first."""
    counts = Counter(getattr(each, field) for each in quantities)
    best = max(counts, key=counts.__getitem__, default=None)
    return [each for each in quantities if getattr(each, field) == best]


def _turned(part: Any) -> Any:
    """A summary, or a part of one, with the sign of the estimate and of its influence changed."""
    if not isinstance(part, Mapping):
        return part
    turned = {name: _turned(value) for name, value in part.items()}
    for name in ("estimate", "skewness"):
        if isinstance(part.get(name), int | float):
            turned[name] = -part[name]
    if "sizes" in part:  # a tally
        turned |= {name: value[::-1] for name, value in part.items() if isinstance(value, list)}
    if isinstance(part.get("pull"), list):
        turned["pull"] = [-each for each in part["pull"]]
    return turned
