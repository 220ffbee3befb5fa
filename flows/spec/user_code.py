"""The user's own functions and learners, which a spec names as "module:name"."""

import ast
import hashlib
import importlib
import importlib.util
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from flows.errors import describe

_OUR_PACKAGES = {"svengine", "warehouse", "reports", "flows"}
_added_folders: set[str] = set()  # to the module search path, by this process
_loaded: dict[str, tuple[object, ModuleType]] = {}  # by name: which code it was, and the module


def load(reference: str, folder: Path) -> Any:
    """What the reference names, in a file beside the spec or else in an installed module."""
    name, _, attribute = reference.partition(":")
    found = getattr(_module(name, folder), attribute, None)
    if found is None:
        raise ValueError(f"{name!r} has no {attribute!r}.")
    return found


def fingerprint(reference: str, folder: Path) -> list[str]:
    """Digests of its file, and of every file beside the spec that this imports, at any depth."""
    file = _module(reference.partition(":")[0], folder).__file__
    return _digests(Path(file), folder) if file else []


def _module(name: str, folder: Path) -> ModuleType:
    """Kept only while the code is the same, since a worker or a user's flow outlives an edit."""
    path = folder / name.removesuffix(".py").replace(".", "/")
    file = next(filter(Path.is_file, (Path(f"{path}.py"), path / "__init__.py")), None)
    digests = _digests(file, folder) if file else []
    if _loaded.get(name, [None])[0] != (folder, digests):
        _loaded[name] = (folder, digests), _run(name, file, folder, digests)
    return _loaded[name][1]


def _run(name: str, file: Path | None, folder: Path, digests: list[str]) -> ModuleType:
    _start_afresh(folder, _imported_files(file, folder) if file else [])
    try:
        if file is None or file.name == "__init__.py":
            return importlib.import_module(name)
        # Under a name of its own, as the file may be in a package called `flows`, like ours.
        module = ModuleType(f"svengine_user_{digests[0][:16]}")
        module.__file__ = str(file)
        sys.modules[module.__name__] = module
        exec(compile(file.read_bytes(), file, "exec"), module.__dict__)
    except Exception as error:
        raise ValueError(f"cannot import {name!r}: {describe(error)}") from error
    return module


def _start_afresh(folder: Path, files: list[Path]) -> None:
    """Make the next import of each of these files read it as it is now, in this folder."""
    if str(folder) not in sys.path:
        sys.path.append(str(folder))  # last, so that the user's `flows` never hides ours
        _added_folders.add(str(folder))
    sys.path[:] = [each for each in sys.path if each not in _added_folders - {str(folder)}]
    own = (str(folder), *_added_folders)
    for file in files:
        with suppress(OSError):  # bytecode misses an edit within the second that keeps the size
            Path(importlib.util.cache_from_source(str(file))).unlink()
    tops = {file.relative_to(folder).parts[0].removesuffix(".py") for file in files}
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] in tops - _OUR_PACKAGES:
            origin = getattr(module, "__file__", None)  # none for a folder without __init__.py
            if origin.startswith(own) if origin else hasattr(module, "__path__"):
                del sys.modules[name]
    importlib.invalidate_caches()


def _digests(file: Path, folder: Path) -> list[str]:
    files = _imported_files(file, folder) if file.is_relative_to(folder) else [file]
    return [hashlib.sha256(each.read_bytes()).hexdigest() for each in files]


def _imported_files(first: Path, folder: Path) -> list[Path]:
    """This file, then those in the folder that it imports, directly or not."""
    files = [first]
    for file in files:  # which grows
        for level, names in _imports(file.read_bytes()):
            start = file.parents[level - 1] if 0 < level <= len(file.parents) else folder
            found = _files_of(names, start) if start.is_relative_to(folder) else []
            files += [each for each in found if each not in files]
    return files


@cache
def _imports(code: bytes) -> list[tuple[int, list[str]]]:
    """For each import, also inside a function: its leading dots, and its dotted name."""
    found = []
    with suppress(SyntaxError, ValueError):  # running the file reports these
        for node in ast.walk(ast.parse(code)):
            if isinstance(node, ast.Import):
                found += [(0, alias.name.split(".")) for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                package = node.module.split(".") if node.module else []
                found += [(node.level, [*package, alias.name]) for alias in node.names]
    return found


def _files_of(names: list[str], folder: Path) -> list[Path]:
    """The files that importing `a.b.c` runs: each package's `__init__.py`, then the module."""
    paths = [folder.joinpath(*names[:end]) for end in range(1, len(names) + 1)]
    files = [each for path in paths for each in (path / "__init__.py", Path(f"{path}.py"))]
    return [file for file in files if file.is_file()]
