"""Which columns a spec uses, so that only those are read and only those enter a key."""

from collections.abc import Iterable

from flows.spec import EstimandSpec, LearnedSpec, PublishedSpec, Spec, TransferSpec
from flows.spec.estimands import Direction
from svengine.estimands import KINDS, Estimand


def unique(names: Iterable[str | None]) -> list[str]:
    return [name for name in dict.fromkeys(names) if name is not None]


def carried(export_weights: bool | list[str]) -> list[str]:
    """The columns that are written beside exported weights."""
    return export_weights if isinstance(export_weights, list) else []


def columns_of(direction: Direction) -> list[str]:
    if isinstance(direction, LearnedSpec):
        return direction.learned
    return [direction] if isinstance(direction, str) else direction


def direction_columns(directions: Iterable[Direction] | None) -> list[str]:
    return unique(name for direction in directions or () for name in columns_of(direction))


def required_columns(spec: EstimandSpec, estimand: Estimand) -> list[str]:
    """Without one of these there is no estimate. A direction is not among them."""
    return unique([*estimand.columns, spec.weights, spec.cluster, spec.strata])


def estimand_columns(spec: EstimandSpec) -> list[str]:
    """Every column that its units use."""
    named = required_columns(spec, spec.build()) + carried(spec.export_weights)
    return unique([*named, *direction_columns(spec.directions)])


def candidate_columns(transfer: TransferSpec, spec: EstimandSpec, estimand: Estimand) -> list[str]:
    """The variables that a moment transfer may match."""
    if named := named_variables(transfer):
        return named
    if isinstance(transfer.target, PublishedSpec):
        return list(transfer.target.figures())
    return direction_columns(spec.directions) or list(estimand.covariates)


def named_variables(transfer: TransferSpec) -> list[str]:
    return transfer.match if isinstance(transfer.match, list) else transfer.variables or []


def transfer_columns(spec: Spec, transfer: TransferSpec) -> list[str]:
    """Every column that a transfer may use, on either side."""
    settings = spec.estimand(transfer.estimand)
    estimand = settings.build()
    return unique(
        [
            *required_columns(settings, estimand),
            *candidate_columns(transfer, settings, estimand),
            *carried(transfer.export_weights),
            transfer.target_weights,
        ]
    )


def study_columns(spec: Spec) -> dict[str, list[str]]:
    """For each study that is used, the columns to read."""
    wanted: dict[str, list[str]] = {}
    for settings in spec.estimands:
        columns = estimand_columns(settings)
        for study in spec.studies_of(settings):
            wanted.setdefault(study.name, []).extend(columns)
    for transfer in spec.transfers:
        for side in (transfer.source, transfer.target):
            if isinstance(side, str):
                wanted.setdefault(spec.locate(side)[0], []).extend(transfer_columns(spec, transfer))
    return {
        study.name: unique([*wanted[study.name], study.split_column, *study.part_attributes])
        for study in spec.studies
        if study.name in wanted
    }


def studies_needing_each_row(spec: Spec) -> set[str]:
    """Those whose identical rows must not be collapsed into one with a count."""
    sides = [side for each in spec.transfers for side in (each.source, each.target)]
    names = {spec.locate(side)[0] for side in sides if isinstance(side, str)}
    for each in spec.estimands:
        if (
            not KINDS[each.kind].collapses
            or any([each.weights, each.cluster, each.strata, each.export_weights, each.references])
            or any(isinstance(direction, LearnedSpec) for direction in each.directions or ())
        ):
            names |= {study.name for study in spec.studies_of(each)}
    return names
