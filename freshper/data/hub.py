"""Downloads from the Hugging Face Hub. A local copy of a repository may stand for its name."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from freshper.data.cache import cached, stamp
from freshper.data.sources import Hub
from freshper.errors import UserError

STAND_IN = "stand-in:"


def fetch_splits(source: Hub) -> dict[str, Path]:
    """A Parquet file per split. Later calls need neither the network nor `datasets`."""

    def export(folder: Path) -> None:
        from datasets import load_dataset

        repository = _located(source.hub)
        with TemporaryDirectory(dir=folder) as scratch:
            # The cache of `datasets` knows a local copy by its name and card, and would miss edited rows.
            cache = scratch if Path(repository).is_dir() else None
            with fetching(source.hub):
                splits = load_dataset(repository, source.config, cache_dir=cache)
            for name, split in splits.items():
                split.to_parquet(folder / f"{name}.parquet")

    folder = cached("problems", (version(source.hub), source.config), export, _open)
    return {path.stem: path for path in sorted(folder.glob("*.parquet"))}


def _open(folder: Path) -> None:
    from pyarrow import parquet

    for path in folder.glob("*.parquet"):
        parquet.read_metadata(path)


def fetch_file(repository: str, name: str) -> Path:
    repository = _located(repository)
    if Path(repository).is_dir():
        if not Path(repository, name).is_file():
            raise UserError(f"{repository} has no file '{name}'. Check the name, or complete the copy.")
        return Path(repository, name)
    from huggingface_hub import hf_hub_download

    with fetching(f"{repository}/{name}"):
        return Path(hf_hub_download(repository, name, repo_type="dataset"))


def _located(repository: str) -> str:
    if not repository.startswith(STAND_IN):
        return repository
    from freshper.envs.stand_ins import stand_in

    return str(stand_in(repository.removeprefix(STAND_IN)))


def version(repository: str) -> object:
    """A cache key: a hub name stands for its first download, a local copy for its present files."""
    if not Path(repository).is_dir():
        return repository
    return [stamp(path) for path in sorted(Path(repository).rglob("*")) if path.is_file()]


@contextmanager
def fetching(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The hub's clients share no base class for their errors.
        raise UserError(
            f"cannot fetch '{name}': {error}\nCheck the name. If this machine is offline, start the run once "
            "on one that is online and shares FRESHPER_CACHE, or give the path of a local copy."
        ) from error
