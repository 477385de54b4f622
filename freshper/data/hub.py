"""Downloads from the Hugging Face Hub. A local copy of a repository, or a stand-in, may take its place.

A stand-in holds real rows from a local folder in the layout of one of the paper's repositories, so that a
machine that cannot reach the hub goes through the same loaders. That of the E5 index is in `retrieval/e5.py`.
"""

import json
import os
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import yaml

from freshper.data.cache import cached, stamp
from freshper.data.sources import Hub
from freshper.errors import UserError, choose

STAND_IN = "stand-in:"
ROWS_VARIABLE = "FRESHPER_TEST_DATA"


def fetch_splits(source: Hub) -> tuple[list[Path], list[Path]]:
    """Return the files to train on and to test on. Later calls need neither the network nor `datasets`."""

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
    files = {path.stem: [path] for path in sorted(folder.glob("*.parquet"))}
    if len(files) == 1:
        return files.popitem()[1], []
    if "train" not in files:
        raise UserError(f"{source.hub} has no train split, only {', '.join(files)}. Give its files instead.")
    return files["train"], files.get("test", [])


def fetch_file(repository: str, name: str) -> Path:
    repository = _locate(repository)
    if Path(repository).is_dir():
        if not Path(repository, name).is_file():
            raise UserError(f"{repository} has no file '{name}'. Check the name, or complete the copy.")
        return Path(repository, name)
    from huggingface_hub import hf_hub_download

    with explaining_failure(f"{repository}/{name}"):
        return Path(hf_hub_download(repository, name, repo_type="dataset"))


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


def _locate(repository: str) -> str:
    """Return the folder of a stand-in, which is made once, and any other name as it is."""
    if not repository.startswith(STAND_IN):
        return repository
    name = choose("stand-in", repository.removeprefix(STAND_IN), _STAND_INS)
    return str(cached("stand-in", name, _STAND_INS[name]))


def _gsm8k(folder: Path) -> None:
    splits = {split: _local_rows(f"gsm8k/{split}.jsonl") for split in ("train", "test")}
    _write_data_set(folder, "main", "main/{}-00000-of-00001.parquet", splits)


def _aime(folder: Path) -> None:
    rows = [
        {"id": number, "problem": row["problem"], "solution": "", "answer": f"{row['answer']:0>3}", "url": ""}
        for number, row in enumerate(_local_rows("aime/problems.jsonl"))
    ]
    _write_data_set(folder, "default", "data/{}-00000-of-00001.parquet", {"train": rows})


def _geoqa(folder: Path) -> None:
    rows = []
    for row in _local_rows("geoqa/problems.jsonl"):
        image = {"bytes": local_file(f"geoqa/{row['image']}").read_bytes(), "path": None}
        solution = f"<answer> {row['answer']} </answer>"
        rows.append({"image": image, "problem": row["problem"], "solution": solution})
    _write_data_set(folder, "default", "data/{}-00000-of-00001.parquet", {"train": rows})


def _nq(folder: Path) -> None:
    rows = [
        {"id": str(number), "question": row["question"], "golden_answers": row["golden_answers"]}
        for number, row in enumerate(_local_rows("nq/questions.jsonl"))
    ]
    tenth = max(1, len(rows) // 10)
    splits = {"train": rows[2 * tenth :], "dev": rows[tenth : 2 * tenth], "test": rows[:tenth]}
    _write_data_set(folder, "nq", "nq/{}.jsonl", splits)


def _corpus(folder: Path) -> None:
    with tarfile.open(folder / "wiki-18.jsonl.gz", "w:gz", dereference=True) as archive:  # a tar, as there
        archive.add(local_file("nq/corpus.jsonl"), "data/wiki_dump.jsonl")


_STAND_INS = {
    "openai/gsm8k": _gsm8k,
    "AI-MO/aimo-validation-aime": _aime,
    "leonardPKU/GEOQA_R1V_Train_8K": _geoqa,
    "RUC-NLPIR/FlashRAG_datasets": _nq,
    "PeterJinGo/wiki-18-corpus": _corpus,
}


def _write_data_set(folder: Path, config: str, pattern: str, splits: dict[str, list[dict[str, Any]]]) -> None:
    from datasets import Dataset, Image

    for split, rows in splits.items():
        table = Dataset.from_list(rows)
        if "image" in table.features:
            table = table.cast_column("image", Image())
        write = table.to_json if pattern.endswith(".jsonl") else table.to_parquet
        write(folder / pattern.format(split))
    files = [{"split": split, "path": pattern.format(split)} for split in splits]
    card = yaml.dump({"configs": [{"config_name": config, "data_files": files}]})
    (folder / "README.md").write_text(f"---\n{card}---\n")


def _local_rows(name: str) -> list[dict[str, Any]]:
    return [json.loads(line) for line in local_file(name).read_bytes().splitlines()]


def local_file(name: str) -> Path:
    home = os.environ.get(ROWS_VARIABLE)
    if not home or not Path(home, name).is_file():
        raise UserError(
            f"a stand-in for a hub source needs {name} in the folder that {ROWS_VARIABLE} names "
            f"({home or 'it is not set'}). docs/cluster.md lists the files."
        )
    return Path(home, name)
