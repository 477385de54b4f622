"""Downloads from the Hugging Face Hub. A local copy of a repository, or a stand-in, may take its place."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from freshper.data.cache import cached, stamp
from freshper.data.sources import Hub
from freshper.errors import UserError

STAND_IN = "stand-in:"


def fetch_splits(source: Hub) -> dict[str, Path]:
    """Return a Parquet file for each split. Later calls need neither the network nor `datasets`."""

    def export(folder: Path) -> None:
        from datasets import load_dataset

        repository = _locate(source.hub)
        with TemporaryDirectory(dir=folder) as scratch:
            # The cache of `datasets` knows a local copy by its name and card, and would miss edited rows.
            cache = scratch if Path(repository).is_dir() else None
            with explaining_failure(source.hub):
                splits = load_dataset(repository, source.config, cache_dir=cache)
            for name, split in splits.items():
                split.to_parquet(folder / f"{name}.parquet")

    folder = cached("problems", (repository_key(source.hub), source.config), export)
    return {path.stem: path for path in sorted(folder.glob("*.parquet"))}


def fetch_file(repository: str, name: str) -> Path:
    repository = _locate(repository)
    if Path(repository).is_dir():
        if not Path(repository, name).is_file():
            raise UserError(f"{repository} has no file '{name}'. Check the name, or complete the copy.")
        return Path(repository, name)
    from huggingface_hub import hf_hub_download

    with explaining_failure(f"{repository}/{name}"):
        return Path(hf_hub_download(repository, name, repo_type="dataset"))


def _locate(repository: str) -> str:
    if not repository.startswith(STAND_IN):
        return repository
    from freshper.data.stand_ins import stand_in  # It imports `datasets`.

    return str(stand_in(repository.removeprefix(STAND_IN)))


def repository_key(repository: str) -> object:
    """Return a cache key: a hub name stands for its first download, a local copy for its present files."""
    if not Path(repository).is_dir():
        return repository
    return [stamp(path) for path in sorted(Path(repository).rglob("*")) if path.is_file()]


@contextmanager
def explaining_failure(name: str) -> Iterator[None]:
    """Turn any error of a download into one that tells the user what to do."""
    try:
        yield
    except Exception as error:  # The hub's clients share no base class for their errors.
        raise UserError(
            f"cannot fetch '{name}': {error}\nCheck the name. If this machine is offline, start the run once "
            "on one that is online and shares FRESHPER_CACHE, or give the path of a local copy."
        ) from error
