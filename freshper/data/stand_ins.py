"""Small stand-ins for the paper's hub repositories: real rows from a local folder, in each one's layout.

They let a machine that cannot reach the hub, or hold wiki-18, go through the same loaders as one that can.
The stand-in for the E5 index needs an encoder, and so is made in `retrieval/e5.py`.
"""

import json
import os
import tarfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml
from datasets import Dataset, Image

from freshper.data.cache import cached
from freshper.errors import UserError, choose

ROWS_VARIABLE = "FRESHPER_TEST_DATA"
_TRAIN_SHARD = "train-00000-of-00001.parquet"


def stand_in(repository: str) -> Path:
    """Return the folder of a stand-in. Like a download, it is made once and then read from the cache."""
    repository = choose("stand-in", repository, _LAYOUTS)
    return cached("stand-in", repository, _LAYOUTS[repository])


def _gsm8k(folder: Path) -> None:
    splits = {split: f"main/{split}-00000-of-00001.parquet" for split in ("train", "test")}
    for split, name in splits.items():
        Dataset.from_list(local_rows(f"gsm8k/{split}.jsonl")).to_parquet(folder / name)
    _write_card(folder, "main", splits)


def _aime(folder: Path) -> None:
    rows = [
        {"id": number, "problem": row["problem"], "solution": "", "answer": f"{row['answer']:0>3}", "url": ""}
        for number, row in enumerate(local_rows("aime/problems.jsonl"))
    ]
    Dataset.from_list(rows).to_parquet(folder / "data" / _TRAIN_SHARD)
    _write_card(folder, "default", {"train": "data/train-*"})


def _geoqa(folder: Path) -> None:
    rows = [
        {
            "image": {"bytes": _local_file(f"geoqa/{row['image']}").read_bytes(), "path": None},
            "problem": row["problem"],
            "solution": f"<answer> {row['answer']} </answer>",
        }
        for row in local_rows("geoqa/problems.jsonl")
    ]
    Dataset.from_list(rows).cast_column("image", Image()).to_parquet(folder / "data" / _TRAIN_SHARD)
    _write_card(folder, "default", {"train": "data/train-*"})


def _nq(folder: Path) -> None:
    rows = local_rows("nq/questions.jsonl")
    tenth = max(1, len(rows) // 10)
    parts = {"train": rows[2 * tenth :], "dev": rows[tenth : 2 * tenth], "test": rows[:tenth]}
    for split, part in parts.items():
        questions = [
            {"id": f"{split}_{number}", "question": row["question"], "golden_answers": row["golden_answers"]}
            for number, row in enumerate(part)
        ]
        Dataset.from_list(questions).to_json(folder / f"nq/{split}.jsonl")
    _write_card(folder, "nq", {split: f"nq/{split}.jsonl" for split in parts})


def _corpus(folder: Path) -> None:
    with tarfile.open(folder / "wiki-18.jsonl.gz", "w:gz", dereference=True) as archive:  # a tar, as there
        archive.add(_local_file("nq/corpus.jsonl"), "data/wiki_dump.jsonl")


_LAYOUTS: dict[str, Callable[[Path], None]] = {
    "openai/gsm8k": _gsm8k,
    "AI-MO/aimo-validation-aime": _aime,
    "leonardPKU/GEOQA_R1V_Train_8K": _geoqa,
    "RUC-NLPIR/FlashRAG_datasets": _nq,
    "PeterJinGo/wiki-18-corpus": _corpus,
}


def _write_card(folder: Path, config: str, splits: dict[str, str]) -> None:
    files = [{"split": split, "path": path} for split, path in splits.items()]
    card = yaml.dump({"configs": [{"config_name": config, "data_files": files}]})
    (folder / "README.md").write_text(f"---\n{card}---\n")


def local_rows(name: str) -> list[dict[str, Any]]:
    return [json.loads(line) for line in _local_file(name).read_bytes().splitlines()]


def _local_file(name: str) -> Path:
    home = os.environ.get(ROWS_VARIABLE)
    if not home or not Path(home, name).is_file():
        raise UserError(
            f"a stand-in for a hub source needs {name} in the folder that {ROWS_VARIABLE} names "
            f"({home or 'it is not set'}). docs/cluster.md lists the files."
        )
    return Path(home, name)
