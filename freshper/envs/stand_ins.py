"""Small stand-ins for the paper's hub repositories: real rows from a local folder, in each one's layout.

They let a machine that cannot reach the hub, or hold wiki-18, go through the same loaders as one that can.
"""

import json
import os
import tarfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import faiss
import yaml
from datasets import Dataset, Image

from freshper.data.cache import cached
from freshper.errors import UserError, choose
from freshper.retrieval.e5 import flat_index
from freshper.retrieval.encoder import Encoder

ROWS_VARIABLE = "FRESHPER_TEST_DATA"
ENCODER = "intfloat/e5-small-v2"
_TRAIN_SHARD = "train-00000-of-00001.parquet"

Rows = list[dict[str, Any]]


def stand_in(repository: str) -> Path:
    """Like a download, it is made once and then read from the cache."""
    repository = choose("stand-in", repository, _LAYOUTS)
    return cached("stand-in", repository, _LAYOUTS[repository])


def _gsm8k(folder: Path) -> None:
    splits = {split: f"main/{split}-00000-of-00001.parquet" for split in ("train", "test")}
    for split, name in splits.items():
        Dataset.from_list(_rows(f"gsm8k/{split}.jsonl")).to_parquet(folder / name)
    _write_card(folder, "main", splits)


def _aime(folder: Path) -> None:
    rows = [
        {"id": number, "problem": row["problem"], "solution": "", "answer": f"{row['answer']:0>3}", "url": ""}
        for number, row in enumerate(_rows("aime/problems.jsonl"))
    ]
    Dataset.from_list(rows).to_parquet(folder / "data" / _TRAIN_SHARD)
    _write_card(folder, "default", {"train": "data/train-*"})


def _geoqa(folder: Path) -> None:
    rows = [
        {
            "image": {"bytes": _file(f"geoqa/{row['image']}").read_bytes(), "path": None},
            "problem": row["problem"],
            "solution": f"<answer> {row['answer']} </answer>",
        }
        for row in _rows("geoqa/problems.jsonl")
    ]
    Dataset.from_list(rows).cast_column("image", Image()).to_parquet(folder / "data" / _TRAIN_SHARD)
    _write_card(folder, "default", {"train": "data/train-*"})


def _nq(folder: Path) -> None:
    rows = _rows("nq/questions.jsonl")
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
        archive.add(_file("nq/corpus.jsonl"), "data/wiki_dump.jsonl")


def _index(folder: Path) -> None:
    passages = [row["contents"] for row in _rows("nq/corpus.jsonl")]
    whole = faiss.serialize_index(flat_index(Encoder(ENCODER, "cpu"), passages.__getitem__, len(passages)))
    cut = 2 * len(whole) // 3
    whole[:cut].tofile(folder / "part_aa")
    whole[cut:].tofile(folder / "part_ab")


_LAYOUTS: dict[str, Callable[[Path], None]] = {
    "openai/gsm8k": _gsm8k,
    "AI-MO/aimo-validation-aime": _aime,
    "leonardPKU/GEOQA_R1V_Train_8K": _geoqa,
    "RUC-NLPIR/FlashRAG_datasets": _nq,
    "PeterJinGo/wiki-18-corpus": _corpus,
    "PeterJinGo/wiki-18-e5-index": _index,
}


def _write_card(folder: Path, config: str, splits: dict[str, str]) -> None:
    files = [{"split": split, "path": path} for split, path in splits.items()]
    card = yaml.dump({"configs": [{"config_name": config, "data_files": files}]})
    (folder / "README.md").write_text(f"---\n{card}---\n")


def _rows(name: str) -> Rows:
    return [json.loads(line) for line in _file(name).read_bytes().splitlines()]


def _file(name: str) -> Path:
    home = os.environ.get(ROWS_VARIABLE)
    if not home or not Path(home, name).is_file():
        raise UserError(
            f"a stand-in for a hub source needs {name} in the folder that {ROWS_VARIABLE} names "
            f"({home or 'it is not set'}). docs/rehearsal.md lists the files."
        )
    return Path(home, name)
