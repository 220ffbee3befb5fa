"""The example audit and its data, which ship inside the package."""

from importlib.resources import files
from pathlib import Path

from warehouse.atomic import atomic_write


def write_demo(folder: Path) -> Path:
    """Write the example into a folder and return its spec. No differing file is overwritten."""
    bundle = files(__name__)
    contents = {folder / "audit.toml": (bundle / "audit.toml").read_bytes()}
    for each in (bundle / "data").iterdir():
        contents[folder / "data" / each.name] = each.read_bytes()
    for path, content in contents.items():
        if path.exists() and path.read_bytes() != content:
            raise FileExistsError(
                f"{path} exists and differs from the demo's, so nothing was written. "
                "Choose another folder, or audit this one with `svengine run`."
            )
    try:
        for path, content in contents.items():
            if not path.exists():
                with atomic_write(path) as draft:  # half a file would pass for the user's own
                    draft.write_bytes(content)
    except OSError as error:
        raise OSError(f"Cannot write the demo into {folder}: {error.strerror}.") from error
    return folder / "audit.toml"
