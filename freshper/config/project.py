"""Where settings, scales and studies are found: in the current folder first, then in the package."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries the workflow inside the package; a checkout has it beside the package.
SHIPPED = _PACKAGE / "project" if (_PACKAGE / "project").is_dir() else _PACKAGE.parent


def yaml_files(folder: str) -> dict[str, Path]:
    """The YAML files of one of the project's folders, by name."""
    return {
        path.stem: path
        for root in (SHIPPED, Path())
        for path in sorted((root / folder).glob("[!.]*"))
        if path.suffix in (".yaml", ".yml")
    }
