"""Each hub source, as a local copy in its repository's layout."""

import os
import subprocess
import sys

import pytest
import yaml
from PIL import Image

from freshper.cli.data import describe
from freshper.data import loading
from freshper.errors import UserError


@pytest.fixture
def datasets(tmp_path, monkeypatch):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "datasets")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    return datasets


@pytest.fixture
def repository(tmp_path, datasets, jsonl):
    def write(configs):
        """`configs` maps a config's name to its splits, each a path and its rows."""
        card = []
        for name, splits in configs.items():
            files = [{"split": split, "path": path} for split, (path, _) in splits.items()]
            card.append({"config_name": name, "data_files": files})
            for path, rows in splits.values():
                file = jsonl(rows if path.endswith(".jsonl") else [], f"repository/{path}")
                if path.endswith(".parquet"):
                    datasets.Dataset.from_list(rows).to_parquet(file)
        (tmp_path / "repository" / "README.md").write_text(f"---\n{yaml.dump({'configs': card})}---\n")
        return str(tmp_path / "repository")

    return write


def answers(env, split):
    return sorted(problem.answers for problem in env.problems(split))


def test_gsm8k_keeps_its_splits_and_needs_datasets_only_once(maths, repository, monkeypatch):
    def splits(name, *numbers):
        return {
            split: (
                f"{name}/{split}-00000-of-00001.parquet",
                [{"question": f"q{n}", "answer": f"So\n#### {n}"}],
            )
            for split, n in zip(("train", "test"), numbers, strict=True)
        }

    copy = repository({"main": splits("main", 1, 2), "socratic": splits("socratic", 3, 4)})
    env = maths({"hub": copy, "config": "main"})
    assert (answers(env, "train"), answers(env, "test")) == ([("1",)], [("2",)])
    monkeypatch.setitem(sys.modules, "datasets", None)
    assert [row["answers"] for row in describe(env)] == [["1"], ["2"]]


def test_aime_holds_out_a_third(maths, repository):
    rows = [
        {"id": n, "problem": f"p{n}", "solution": "Long.\nProof.", "answer": f"{n:03}"} for n in range(90)
    ]
    copy = repository({"default": {"train": ("data/train-00000-of-00001.parquet", rows)}})
    env = maths({"hub": copy}, held_out=0.3333)
    assert [len(env.problems(split)) for split in ("train", "validation", "test")] == [54, 6, 30]
    env.reset()
    assert env.step(f"<answer>{env.problem.question[1:]}</answer>").success


def test_geoqa_shows_its_embedded_diagrams(maths, repository):
    rows = [
        {"image": Image.new("RGBA", (n, n)), "problem": "Find x.", "solution": f"<answer> {n}° </answer>"}
        for n in range(1, 6)
    ]
    copy = repository({"default": {"train": ("data/train-00000-of-00001.parquet", rows)}})
    env = maths({"hub": copy}, pictures=True)
    (image,) = env.reset(0, "test").images
    assert (len(env.problems("test")), image.getpixel((0, 0))) == (1, (255, 255, 255))
    assert env.step(f"<answer>{image.width}</answer>").success


def test_nq_leaves_its_test_questions_out_of_training_and_says_so(search, repository):
    def rows(*names):
        return [{"id": name, "question": f"who is {name}", "golden_answers": [name, "x"]} for name in names]

    splits = {"train": rows("a", "b"), "dev": rows("c"), "test": rows("b", "d")}
    copy = repository({"nq": {split: (f"nq/{split}.jsonl", rows) for split, rows in splits.items()}})
    env = search(data={"hub": copy, "config": "nq"})
    assert (answers(env, "train"), answers(env, "test")) == ([("a", "x")], [("b", "x"), ("d", "x")])
    [note] = env.data.notes
    assert "Skipped 1 of 2 rows" in note and "is also a test problem" in note


def test_offline_a_downloaded_file_is_found_and_a_missing_source_is_explained(jsonl, passages, tmp_path):
    jsonl(passages, f"home/hub/datasets--owner--wiki/snapshots/{'0' * 40}/wiki.jsonl")
    (tmp_path / "home/hub/datasets--owner--wiki/refs").mkdir()
    (tmp_path / "home/hub/datasets--owner--wiki/refs/main").write_text("0" * 40)
    script = (
        "from freshper.envs.search import Search, SearchRules\n"
        "from freshper.retrieval.corpus import Corpus\n"
        "rules = SearchRules(data={'hub': 'owner/nq'}, corpus={'hub': 'owner/wiki', 'file': 'wiki.jsonl'})\n"
        "print(Corpus(rules.corpus)[2].id)\n"
        "Search(rules).prepare()"
    )
    home = tmp_path / "home"
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(home), "HF_HUB_CACHE": str(home / "hub")}
    result = subprocess.run([sys.executable, "-c", script], env=offline, capture_output=True, text=True)
    assert result.stdout == "p2\n"
    assert "UserError: cannot fetch 'owner/nq'" in result.stderr


def test_unusable_rows_of_a_hub_source_are_skipped_and_counted(maths, repository, jsonl):
    rows = [{"problem": f"p{n}", "answer": "" if n % 10 == 3 else str(n)} for n in range(50)]
    copy = repository({"default": {"train": ("data/train-00000-of-00001.parquet", rows)}})
    env = maths({"hub": copy})
    assert sum(len(env.problems(split)) for split in ("train", "validation", "test")) == 45
    assert [note.count("5 of 50 rows") for note in env.data.notes] == [1]
    with pytest.raises(UserError, match="line 4"):
        maths(jsonl(rows)).prepare()


def test_a_hub_test_split_shrinks_only_on_request(maths, repository):
    rows = [{"problem": f"p{n}", "answer": "" if n == 7 else str(n)} for n in range(10)]
    copy = repository({"default": {"train": ("train.jsonl", rows[:5]), "test": ("test.jsonl", rows[5:])}})
    with pytest.raises(UserError, match=r"1 of 5 test rows cannot be used.*skip_unusable=all"):
        maths({"hub": copy}).prepare()
    assert answers(maths({"hub": copy}, skip_unusable="all"), "test") == [("5",), ("6",), ("8",), ("9",)]


def test_an_edited_local_copy_is_read_anew(maths, repository):
    for answer in ("1", "22"):
        rows = [{"question": f"q{n}", "answer": answer} for n in range(5)]
        env = maths({"hub": repository({"main": {"train": ("train.jsonl", rows)}}), "config": "main"})
        loading._load.__wrapped__.cache_clear()  # as in a new process
        assert answers(env, "test") == [(answer,)]
