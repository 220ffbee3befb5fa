"""Text to `Spec`. Each table is validated by itself, so that one mistake hides no other."""

import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from flows.errors import SpecError
from flows.spec.base import Table
from flows.spec.estimands import EstimandSpec
from flows.spec.references import reference_problems
from flows.spec.tables import EstimatesSpec, Spec, StudySpec, TransferSpec

_SECTIONS: dict[str, type[Table]] = {
    "studies": StudySpec,
    "estimands": EstimandSpec,
    "estimates": EstimatesSpec,
    "transfers": TransferSpec,
}
# A key never holds a password, but a comment may, and the spec's text is stored and shown.
_PASSWORD = re.compile(
    r"(://[^\s:/@]*:(?=\S*@)|(?:password|secret_access_key)\s*=\s*[\"']?)(?:\S*(?=@)|[^\s\"'&]+)",
    re.IGNORECASE,
)
T = TypeVar("T", bound=Table)


def load_spec(path: Path) -> Spec:
    spec, problems = salvage_spec(path)
    if problems:
        raise SpecError(problems)
    return spec


def salvage_spec(path: Path) -> tuple[Spec, list[str]]:
    """The usable part of a spec, and what is wrong with the rest."""
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise SpecError(f"Cannot read the spec {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise SpecError(f"The spec {path} is not UTF-8 text.") from error
    return parse(text, Path(path).absolute().parent)


def parse(text: str, folder: Path) -> tuple[Spec, list[str]]:
    """The same from its text. Relative paths start at `folder`."""
    try:
        document = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        spec = _validate(Spec, {"name": "unnamed"} | _whom_to_tell(text), "spec", folder, [])
        return spec or Spec(name="unnamed"), [f"The spec is not valid TOML: {error}."]
    problems: list[str] = []
    top = {key: value for key, value in document.items() if key not in _SECTIONS}
    spec = _validate(Spec, top, "spec", folder, problems) or Spec(name="unnamed")
    spec.text = _PASSWORD.sub(r"\1***", text)
    declared: dict[str, list[str]] = {}
    for section, model in _SECTIONS.items():
        entries = list(_entries(document, section, problems))
        declared[section] = [str(entry["name"]) for _, entry in entries if "name" in entry]
        tables = [_validate(model, entry, place, folder, problems) for place, entry in entries]
        setattr(spec, section, [table for table in tables if table is not None])
    only_published = document.get("estimates") and not document.get("studies")
    if not (document.get("estimands") or only_published):
        problems.append("spec: there is no [[estimands]] table.")
    if not (document.get("studies") or document.get("estimates")):
        problems.append("spec: there is no [[studies]] table.")
    return spec, [*problems, *reference_problems(spec, declared)]


def _whom_to_tell(text: str) -> dict[str, Any]:
    """The top-level keys that can still be read in a broken file, so that it can notify."""
    top: dict[str, Any] = {}
    for line in takewhile(lambda line: not line.lstrip().startswith("["), text.splitlines()):
        with suppress(tomllib.TOMLDecodeError):
            top |= tomllib.loads(line)
    return {key: value for key, value in top.items() if key not in _SECTIONS}


def _entries(
    document: Mapping[str, Any], section: str, problems: list[str]
) -> Iterator[tuple[str, dict[str, Any]]]:
    entries = document.get(section, [])
    if not (isinstance(entries, list) and all(isinstance(each, dict) for each in entries)):
        problems.append(f"spec: start each table with [[{section}]], in double brackets.")
        return
    for number, entry in enumerate(entries, 1):
        yield f"{section} {entry['name']!r}" if "name" in entry else f"{section} #{number}", entry


def _validate(
    model: type[T], given: dict[str, Any], place: str, folder: Path, problems: list[str]
) -> T | None:
    """The table without its faulty keys, or None if it cannot do without them."""
    try:
        return model.model_validate(given, context={"folder": folder})
    except ValidationError as error:
        errors = error.errors()
    problems.extend(dict.fromkeys(_explain(place, each) for each in errors))
    faulty = {key for each in errors for key in each["loc"][:1]}
    rest = {key: value for key, value in given.items() if key not in faulty}
    return _validate(model, rest, place, folder, []) if len(rest) < len(given) else None


def _explain(place: str, error: Mapping[str, Any]) -> str:
    # Pydantic adds the branch of a union to the location, which is no key of the user's.
    keys = [key for key in error["loc"] if isinstance(key, str) and not _is_branch(key)]
    where = f"{place}, {'.'.join(keys)}" if keys else place
    return f"{where}: {error['ctx']['error']}"  # `Table` has put every error in our words


def _is_branch(key: str) -> bool:
    return key in ("bool", "float", "str", "constrained-int") or key.endswith(("]", ">"))
