"""Where settings, scales and studies are found: in the current folder first, then in the package."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries the workflow inside the package; a checkout has it beside the package.
SHIPPED = _PACKAGE / "project" if (_PACKAGE / "project").is_dir() else _PACKAGE.parent


def yaml_files(folder: str) -> dict[str, Path]:
    """The YAML files of one of the project's folders, by name. A laid-out workflow has only its own."""
    laid_out = Path("Snakefile").exists() and Path("workflow/scales").is_dir()
    return {
        path.stem: path
        for root in ([Path()] if laid_out else [SHIPPED, Path()])
        for path in sorted((root / folder).glob("[!.]*"))
        if path.suffix in (".yaml", ".yml")
    }
