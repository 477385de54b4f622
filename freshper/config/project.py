"""Where settings, scales and studies are found: in the current folder first, then in the package."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries the workflow inside the package; a checkout has it beside the package.
SHIPPED = _PACKAGE / "project" if (_PACKAGE / "project").is_dir() else _PACKAGE.parent


def settings() -> dict[str, Path]:
    return _files_in("envs/optional") | usual_settings()


def usual_settings() -> dict[str, Path]:
    """Return the settings that `envs: all` stands for."""
    return _files_in("envs")


def scales() -> dict[str, Path]:
    return _files_in("workflow/scales")


def studies() -> dict[str, Path]:
    return _files_in("workflow/studies")


def _files_in(folder: str) -> dict[str, Path]:
    """Return the YAML files of one of the project's folders, by name. A laid-out project has only its own."""
    is_laid_out = Path("Snakefile").exists() and Path("workflow/scales").is_dir()
    roots = [Path()] if is_laid_out else [SHIPPED, Path()]
    paths = [path for root in roots for path in sorted((root / folder).glob("[!.]*"))]
    return {path.stem: path for path in paths if path.suffix in (".yaml", ".yml")}
