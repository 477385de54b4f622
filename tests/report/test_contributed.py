"""What a folder under results/published must be like, and a contributor's way to one.

Check yours with `pytest tests/report/test_contributed.py -k NAME`.
"""

import getpass
import json
import re
import shutil
import socket
import subprocess
from pathlib import Path

import pytest
from support import ROOT
from tuned_study import finish, started, write_study

from freshper.cli import publish
from freshper.cli.publish import check_arms, publish_study
from freshper.errors import UserError
from freshper.report import draw
from freshper.results.collection import check_runs
from freshper.results.merging import public_origin, public_run, public_search, read_published
from freshper.results.origins import unpack_specs
from freshper.results.privacy import public
from freshper.tuning.records import read_records

EXPECTED = re.compile(
    r"(runs|curves|staleness|cost)\.csv|staleness\.csv\.gz|samples\.jsonl|(provenance|tuning)\.json|cost\.md"
    r"|baseline\.txt|tables/\w+\.md"
    r"|start_weights/[^/]+/[^/]+/(warm_start\.json|model/(\.checksums|\w+\.(json|jinja|safetensors)))"
)
PUBLISH_AGAIN = "Make the folder with `freshper publish`, and leave its files as they are."


def check_folder(folder, files, scratch):
    """`files` are those that git would keep of the folder."""
    for path in files:
        is_expected = EXPECTED.fullmatch(path.relative_to(folder).as_posix()) and not path.is_symlink()
        assert is_expected, f"{path} does not belong there. {PUBLISH_AGAIN}"
    size = sum(path.stat().st_size for path in files if "start_weights" not in path.parts)
    assert size <= publish.MOST_BYTES, f"{folder} is too large. `freshper publish` says what to do."

    runs, origins = read_published(folder)
    for name, run in runs.items():
        origin = origins[name]
        is_public = public_origin(origin) == origin and public_run(run) == run
        assert is_public, f"{name} has a private path, address or token. {PUBLISH_AGAIN}"
        if run.is_complete:
            assert run.curve, f"{name} has no curve. {PUBLISH_AGAIN}"
            assert "training" in run.identity.protocol, f"{name} has no protocol. {PUBLISH_AGAIN}"
            machines = [start.get("hardware") or {} for start in origin.provenance["starts"]]
            processor = "gpus" if run.spec.get("device") == "cuda" else "cpu"
            has_hardware = machines and all(machine.get(processor) for machine in machines)
            assert has_hardware, f"{name} has no hardware. {PUBLISH_AGAIN}"
    for search in read_records(folder / "tuning.json"):
        assert public_search(search) == search, f"{search.name} has a private path. {PUBLISH_AGAIN}"

    copy = shutil.copytree(folder, scratch / folder.name)
    unpack_specs(copy)
    check_runs(copy, runs.values(), lambda found: PUBLISH_AGAIN)
    if not any(":" in run.spec[part] for run in runs.values() for part in ("method", "backbone", "loss")):
        check_arms(copy)  # it needs the classes, and a contributor's own are not installed
    if not any(path.parent.name == "tables" for path in files):  # test_published.py redraws those in full
        draw(copy, scratch / "figures")


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(path.name for path in (ROOT / "results/published").iterdir()))
def test_a_published_folder_is_in_order(name, tmp_path, figures):
    if not (ROOT / ".git").exists():
        pytest.skip("needs a clone")
    folder = ROOT / "results/published" / name
    check_folder(folder, kept_by_git(folder), tmp_path)


def kept_by_git(folder):
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    names = subprocess.check_output(listing, cwd=folder, text=True).split("\0")
    return [folder / name for name in names if name]


@pytest.fixture
def clone(tmp_path, monkeypatch, figures):
    """The current folder is a clone of alice's, on the machine node17."""
    folder = tmp_path / "alice/freshper"
    folder.mkdir(parents=True)
    shutil.copy(ROOT / ".gitignore", folder)
    subprocess.run(["git", "init", "-q", folder], check=True)
    monkeypatch.chdir(folder)
    monkeypatch.setattr(getpass, "getuser", lambda: "alice")
    monkeypatch.setattr(socket, "gethostname", lambda: "node17.lab.example")
    return folder


def published_text():
    files = [path for path in Path("results/published").rglob("*") if path.is_file()]
    return "\n".join(f"{path}\n{path.read_text()}" for path in files)


@pytest.mark.slow
def test_a_trained_study_is_published_without_its_sender_and_any_fault_in_it_is_found(clone, tmp_path):
    model = shutil.copytree(ROOT / "tests/formats/v1/model", tmp_path / "alice/my models/tiny")
    write_study(model=str(model), tune={"trials": 1}, seeds=2, device="cpu")
    finish(started())
    warning = f"cannot reach http://10.1.2.3:8000/?key=hunter2 from node17, says '{clone}/reward.py'\n"
    Path("results/mine/runs/frozenlake/on_policy/seed0/warnings.txt").write_text(warning)
    message = publish_study("mine", name="mine-cpu")
    assert "frozenlake: …/tiny at the mini scale. Protocol: training 1" in message
    assert "Hardware of 2 of the runs: " in message and "Added 0" in publish_study("mine", name="mine-cpu")

    folder = clone / "results/published/mine-cpu"
    assert "cannot reach … from …, says '…/reward.py'" in (folder / "runs.csv").read_text()
    assert "Hardware of 2 of the runs: " in (folder / "report.html").read_text()
    assert not re.findall(f"alice|node17|hunter2|my models|{tmp_path.name}", published_text())
    check_folder(folder, kept_by_git(folder), tmp_path / "whole")
    assert (tmp_path / "whole/figures/text.png").exists()

    faults = [
        ("notes.py", "", "print()", "does not belong"),
        ("samples.jsonl", "\n", " " * publish.MOST_BYTES + "\n", "too large"),
        ("curves.csv", "\n3,", "\n9,", "format 9 is newer"),
        ("runs.csv", "…/tiny", "/home/bob/tiny", "private path"),
        ("provenance.json", r"\u2026/tiny", "/home/bob/tiny", "private path"),
        ("tuning.json", "…/tiny", "/home/bob/tiny", "private path"),
        ("provenance.json", '"protocol"', '"other"', "no protocol"),
        ("provenance.json", '"hardware"', '"other"', "no hardware"),
        ("provenance.json", "device: cpu", "device: cuda", "no hardware"),
        ("provenance.json", "batch_size: 8", "batch_size: 16", "cannot be compared"),
    ]
    for number, (name, old, new, complaint) in enumerate(faults):
        damaged = shutil.copytree(folder, folder.with_name("damaged"))
        (damaged / name).touch()
        (damaged / name).write_text((damaged / name).read_text().replace(old, new, 1))
        with pytest.raises((AssertionError, UserError), match=complaint):
            check_folder(damaged, kept_by_git(damaged), tmp_path / f"fault{number}")
        shutil.rmtree(damaged)


def test_two_peoples_results_of_one_study_both_have_a_place(pretend, figures, monkeypatch):
    keys = {"tune": None, "envs": "sokoban_simple", "methods": "on_policy", "seeds": 1}
    pretend("one_gpu", **keys)
    publish_study("one_gpu")
    shutil.rmtree("results/one_gpu")
    pretend("one_gpu", **keys, model="Qwen/Qwen2.5-1.5B-Instruct", noise=0.1)
    with pytest.raises(UserError, match="add --as NAME"):
        publish_study("one_gpu")
    with pytest.raises(UserError, match="cannot name a folder"):
        publish_study("one_gpu", name="../one_gpu")
    monkeypatch.setattr(publish, "MOST_BYTES", 1000)
    assert "--compress and --no-episodes" in publish_study("one_gpu", name="one_gpu-1.5b")
    for name, model in {"one_gpu": "0.5B", "one_gpu-1.5b": "1.5B"}.items():
        assert model in Path(f"results/published/{name}/runs.csv").read_text()


def test_swept_paths_are_published_by_their_last_parts(pretend, figures):
    keys = {"envs": "frozenlake", "methods": "on_policy", "tau": 30}
    pretend("quick", **keys, sweep={"model": ["/home/alice/a", "/home/alice/b"]})
    assert "now has 2," in publish_study("quick") and "Added 0" in publish_study("quick")
    assert "alice" not in published_text() and "model=…/b" in published_text()
    pretend("quick", **keys, sweep={"model": ["/scratch/a"]})
    with pytest.raises(UserError, match="paths that end alike"):
        publish_study("quick")


def test_the_report_says_that_lora_departs_from_the_paper(pretend, figures):
    pretend("paper_one_gpu", envs="aime,frozenlake", seeds=1, iterations=20)
    publish_study("paper_one_gpu")
    for name in ("tables/main.md", "tables/peaks.md", "tables/paper.md", "report.html"):
        text = Path("results/published/paper_one_gpu", name).read_text()
        assert "Runs on AIME (LoRA) train LoRA adapters. This departs from the paper" in text


@pytest.mark.parametrize(
    ("private", "shown"),
    [
        ("~/data/train.jsonl", "…/train.jsonl"),
        ("../../alice/data/", "…/data"),
        ("/scratch/alice", "…/…"),
        ("not in /opt/lib:/home/alice/code", "not in …/lib:…/code"),
        ("/models/qwen_alice_v2", "…/qwen_…_v2"),
        ('{"train": "/home/alice/a.csv"}', '{"train": "…/a.csv"}'),
        ("see https://alice:pw@github.com/x now", "see … now"),
        (f"KEY = 'hf_{'a' * 34}'", "KEY = '…'"),
        ({"rules": {"judge_api_key": "abc"}}, {"rules": {"judge_api_key": "…"}}),
    ],
)
def test_private_values_are_hidden_and_stay_so(clone, private, shown):
    assert public(private) == shown == public(shown)


def test_other_values_are_kept():
    kept = ["Qwen/Qwen2.5-3B", "data/nq/corpus.jsonl", "</search></answer>", "(1/2)/3/4 and 6 /2/3", "/think"]
    kept += ["https://arxiv.org/abs/2604.16918", {"reply_tokens": 8}, json.dumps({"hub": "openai/gsm8k"})]
    assert public(kept) == kept
