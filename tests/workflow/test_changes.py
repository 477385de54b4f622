"""Code, data and weights that are edited under stored results, on each path that could show those."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image
from support import SHORT, assignments, command, edit, metrics, stop_during
from tuned_study import pretend, started, train_all, trials_of, write_study

from freshper.cli import build_app
from freshper.cli import publish as publishing
from freshper.cli.init import lay_out
from freshper.cli.jobs import fetch
from freshper.config import yaml_files
from freshper.config.resolve import resolve
from freshper.errors import UserError
from freshper.report import collect
from freshper.runs import provenance
from freshper.runs.folder import RunFolder
from freshper.training.checks import prepare_data
from freshper.training.train import train
from freshper.training.warm_start import start_weights
from freshper.tuning.selection import select
from freshper.workflow.plan import Plan

FILES = {
    "my_method.py": "from freshper.methods import FreshPER\nimport my_helper\n\nclass Mine(FreshPER):\n"
    "    def priority(self, episode, output):\n        return my_helper.BONUS + 1.0\n",
    "my_helper.py": "BONUS = 1.0\n",
    "my_loss.py": "from freshper.objectives import Clip\nclass Mine(Clip):\n    scale = 1.0\n",
    "my_reward.py": "def score(completions, **kwargs):\n    return [1.0 for _ in completions]\n",
    "my_rows.py": "from freshper.data import Problem\n"
    "def rows():\n    return [Problem(f'{n} times 1.0', (str(n),)) for n in range(9)]\n",
    "my_game.py": "from freshper.envs import Env, Observation, Step\nclass Game(Env):\n"
    "    def start(self, seed, split):\n        return Observation('go')\n"
    "    def act(self, reply):\n        return Step(Observation(''), 1.0 + len(reply) % 2)\n",
    "rows.csv": "question,answer\n" + "".join(f"{n} times 1.0,{n}\n" for n in range(9)),
    "envs/game.yaml": "environment: my_game:Game\nrules: {max_turns: 1}\n",
    "envs/task.yaml": "data: rows.csv\nreward: my_reward:score\n",
    "envs/made.yaml": "data: {generator: my_rows.rows}\n",
}
KEYS = SHORT | {"iterations": 2, "batch_size": 2, "eval_episodes": 2, "reply_tokens": 2}
MINE = "my_method:Mine"


@pytest.fixture(autouse=True)
def _in_a_project(text_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("FRESHPER_SETUPS", "setups")
    monkeypatch.setattr(publishing, "draw", lambda *_: None)
    shutil.copytree(text_model, "model")
    Path("envs").mkdir()
    for name, text in FILES.items():
        Path(name).write_text(text)
    yield
    restart()


def restart():
    """As a new process, this one forgets the user's modules."""
    for name in [name for name in sys.modules if name.startswith("my_")]:
        del sys.modules[name]


def change(name, old="1.0", new="2.0"):
    edit(Path(name), old, new)
    restart()


def study(**keys):
    keys = KEYS | {"envs": "game", "methods": MINE, "model": "model"} | keys
    Path("mine.yaml").write_text(yaml_files.dump(keys))


def trained(**config):
    plan = started(**config)
    for folder, spec in plan.setups.items():
        if spec.env == "task" and not (folder / "fetched.json").exists():
            fetch(folder / "spec.yaml")
    train_all(plan.runs)
    return plan


def refusal(**config):
    with pytest.raises(SystemExit) as refused:
        started(**config)
    return str(refused.value)


def offered(message, word):
    [line] = (line for line in str(message).splitlines() if line.startswith("  ") and word in line)
    return shlex.split(line.replace("WHY IT IS HARMLESS", "a new name"))


def freshper(*words):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", ["freshper", *words])
        build_app([words[0], "keys"])(list(words), standalone_mode=False)


def source(run):
    return json.loads((run / "provenance.json").read_text())["code"][MINE]["source"]


@pytest.mark.parametrize(
    ("env", "file", "named"),
    [
        ("game", "my_method.py", "the code of my_method:Mine, edited in my_method"),
        ("game", "my_helper.py", "the code of my_method:Mine, edited in my_helper"),
        ("game", "my_loss.py", "the code of my_loss:Mine"),
        ("game", "my_game.py", "the code of my_game:Game"),
        ("game", "model/config.json", "the files of the model"),
        ("task", "my_reward.py", "the code of my_reward:score"),
        pytest.param("task", "rows.csv", "the data", marks=pytest.mark.slow),
    ],
)
def test_an_edit_under_a_finished_run_is_named_and_retraining_loses_nothing(env, file, named):
    study(envs=env, loss="my_loss:Mine")
    [run] = trained().runs
    before = {path.relative_to(run): path.read_bytes() for path in run.rglob("*") if path.is_file()}
    change(file, *(["1000.0", "2000.0"] if "config" in file else []))
    assert named in (message := refusal()) and "retrain=true" in message
    with pytest.raises(UserError, match=named):
        train_all([run])
    trained(retrain=True)
    kept = Path("results/mine/superseded/1", *run.parts[2:])
    assert all((kept / name).read_bytes() == content for name, content in before.items())
    assert RunFolder(run).is_finished() and started().check_stored_runs()


def test_a_generator_counts_as_code_and_a_later_process_must_have_the_same():
    recorded = provenance.own_code(spec := resolve("made"))
    provenance.check_same_code(spec, recorded)
    change("my_rows.py")
    with pytest.raises(UserError, match=r"the code of my_rows\.rows"):
        provenance.check_same_code(spec, recorded)


def test_comments_are_no_change_and_other_runs_are_kept():
    study(envs="task", methods=["on_policy", MINE])
    plain, mine = trained().runs
    change("my_method.py", "class", "# a note\n\nclass")
    change("my_reward.py", "return [", "return  [ ")
    started(seeds=2)
    train_all([mine.with_name("seed1")])
    collect(Path("results/mine"))
    change("my_method.py")
    started(retrain=True)
    assert RunFolder(plain).is_finished() and not RunFolder(mine).has_results()


def test_retraining_follows_a_class_that_has_lost_a_key():
    change("my_method.py", "    def", "    class Keys(FreshPER.Keys):\n        boost: float = 1\n    def")
    study()
    trained()
    change("my_method.py", "boost", "lift")
    assert "unknown key 'boost'" in refusal()
    [run] = trained(retrain=True).runs
    assert "lift" in source(run)


def test_an_accepted_edit_is_recorded_and_its_reason_excuses_no_later_one():
    study()
    [first] = trained().runs
    change("my_method.py", "episode, output", "episode, unused")
    assert "accept_code_change" in refusal()
    trained(accept_code_change="a new name")
    trained(seeds=2)
    collect(Path("results/mine"))
    assert pd.read_csv("results/mine/runs.csv").accepted_changes.tolist() == ["a new name"] * 2
    assert source(first) == FILES["my_method.py"]
    change("my_method.py")
    assert "a reason of its own" in refusal(accept_code_change="a new name")


def test_other_weights_cannot_be_accepted():
    study()
    [run] = trained().runs
    shutil.copy(run / "policy/model.safetensors", "model")
    message = refusal(accept_code_change="the same model")
    assert "the start weights" in message and "accept_code_change" not in message


def test_the_commands_that_train_offers_do_what_they_say():
    words = ["train", "--env", "game", "--method", MINE, "--out", "my run", "model=model", *assignments(KEYS)]
    freshper(*words)
    before = metrics(run := Path("my run"))
    (run / "notes.txt").touch()
    for old, new, cure in [("seed, split", "seed, part", "accept"), ("1.0", "5.0", "--retrain")]:
        change("my_game.py", old, new)
        with pytest.raises(UserError, match="the code of my_game:Game") as refused:
            freshper(*words)
        freshper(*offered(refused.value, cure)[1:])
        freshper(*words)
    assert metrics(run / "superseded/1") == before and (run / "notes.txt").exists()
    assert metrics(run)[0]["eval_score"] == before[0]["eval_score"] + 4


def test_a_stopped_run_resumes_only_with_the_code_that_it_began_with():
    def spec():
        return resolve("game", MINE, overrides=KEYS | {"model": "model"})

    stop_during(1, run := Path("run"), spec())
    change("my_helper.py")
    with pytest.raises(UserError, match="edited in my_helper"):
        train(spec(), RunFolder(run))
    change("my_helper.py", "2.0", "1.0")
    train(spec(), RunFolder(run))
    assert [start["iteration"] for start in RunFolder(run).provenance()["starts"]] == [0, 1]


def test_the_provenance_holds_the_text_that_was_imported():
    spec = resolve("game", MINE, overrides=KEYS | {"model": "model"})
    edit(Path("my_method.py"), "1.0", "2.0")
    train(spec, RunFolder(Path("run")))
    assert source(Path("run")) == FILES["my_method.py"]
    restart()
    with pytest.raises(UserError, match="the code of my_method:Mine"):
        train(spec, RunFolder(Path("run")))


def test_an_edit_between_two_settings_stops_the_plan_the_job_and_the_report():
    study(envs=["game", "frozenlake"])
    first, second = started().runs
    train_all([first])
    change("my_method.py")
    assert "the code of my_method:Mine" in refusal(envs="frozenlake")
    with pytest.raises(UserError, match=r"(?s)the code of my_method:Mine.*retrain=true study=mine\.yaml"):
        train_all([second])
    (second / "job.json").unlink()  # it is now trained as if it had no study
    train_all([second])
    with pytest.raises(UserError, match=r"(?s)cannot be compared.*the code of my_method:Mine"):
        collect(Path("results/mine"))
    trained(retrain=True)
    collect(Path("results/mine"))
    assert source(first) == source(second)


def test_an_edit_between_the_trials_and_the_final_runs_takes_the_choice_back():
    write_study(methods=MINE, model="model")
    plan = started()
    [search], (one, two) = plan.tuning.searches.values(), trials_of(plan)
    pretend(one, 0, 0)
    change("my_method.py")
    pretend(two, 0, 1)
    with pytest.raises(UserError, match="cannot be compared"):
        select(search.folder)
    started(retrain=True)
    pretend(one, 0, 0)
    [final] = search.runs(select(search.folder).winner)
    change("my_method.py", "2.0", "3.0")
    with pytest.raises(UserError, match="the code of my_method:Mine"):
        train_all([final])
    shutil.rmtree(one), shutil.rmtree(two)
    train_all([final])
    with pytest.raises(UserError, match=r"'the trials of frozenlake/.*' cannot be compared"):
        collect(Path("results/mine"))
    assert "the code of my_method:Mine" in refusal()  # the choice itself knows what it was made with
    assert started(retrain=True).unchosen == {final} and not (final / "spec.yaml").exists()


@pytest.mark.parametrize("later", [{"seeds": [1]}, {"envs": "frozenlake"}])
def test_an_edit_after_publishing_is_refused_until_it_is_accepted(later):
    study()
    trained()
    publishing.publish_study("mine")
    published = Path("results/published/mine")
    text = (published / "provenance.json").read_text()
    assert "def priority" in text and "class Game" not in text
    shutil.rmtree("results/mine")
    change("my_method.py")
    trained(**later)
    with pytest.raises(UserError, match=r"(?s)nothing was published.*the code of my_method:Mine") as refused:
        publishing.publish_study("mine")
    assert (published / "provenance.json").read_text() == text
    freshper(*offered(refused.value, "--accept")[1:])
    assert sorted(pd.read_csv(published / "runs.csv").accepted_changes.fillna("")) == ["", "a new name"]


def test_start_weights_follow_the_environment_and_the_earlier_ones_come_back():
    def weights():
        folder = start_weights(resolve("game", overrides={"warm_start": None}), {})
        return (folder / "model.safetensors").stat().st_ino

    first = weights()
    change("my_game.py", "class", "# a note\nclass")
    assert weights() == first
    change("my_game.py")
    assert weights() != first
    change("my_game.py", "2.0", "1.0")
    assert weights() == first


@pytest.mark.slow
def test_planning_reads_data_again_only_once_a_file_has_changed_and_never_imports_torch(monkeypatch):
    for number in range(4):
        Image.new("RGB", (28, 28), (number, 0, 0)).save(f"{number}.png")
    Path("seen.csv").write_text("question,answer,image\n" + "".join(f"q{n},1,{n}.png\n" for n in range(4)))
    study(envs="geoqa", data="seen.csv", group_size=1)
    [(run, spec)] = started().runs.items()
    pretend(run, 0, 0)
    provenance.record(RunFolder(run), spec, provenance.current_identity(spec, prepare_data(spec)), 0, 1, [])
    script = "import sys, freshper.workflow.plan as p; p.Plan({'study': 'mine.yaml'}).check_stored_runs()\n"
    subprocess.run([sys.executable, "-c", f"{script}assert 'torch' not in sys.modules"], check=True)
    with monkeypatch.context() as patch:
        patch.delattr(subprocess, "run")
        Plan({"study": "mine.yaml"}).check_stored_runs()
    Path("seen.csv").touch()
    started()
    Image.new("RGB", (28, 28), "white").save("2.png")
    assert "the data" in refusal()


@pytest.mark.slow
def test_the_command_that_snakemake_offers_leads_to_a_current_report(tmp_path):
    lay_out(project := tmp_path / "it's mine")
    study(envs="task", methods="on_policy", model=str(tmp_path / "model"))
    for name in ("mine.yaml", "rows.csv", "my_reward.py", "envs/task.yaml"):
        shutil.copy(name, project / name)
    words = ["snakemake", "--config", "study=mine.yaml", "--cores", 1]
    command(*words, cwd=project)
    edit(project / "my_reward.py", "1.0", "2.0")
    message = command(*words, cwd=project, ok=False)
    assert not re.search("Nothing to be done|Traceback", message)
    command(*offered(message, "retrain"), cwd=project)
    assert set(pd.read_csv(project / "results/mine/curves.csv").score) == {2}
    assert set(pd.read_csv(project / "results/mine/superseded/1/curves.csv").score) == {1}
