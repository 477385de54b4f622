import re
from collections import Counter
from pathlib import Path

import pytest

from freshper.config import yaml_files
from freshper.config.study import Study
from freshper.errors import UserError
from freshper.runs.migrations import read_spec
from freshper.runs.start_weights import setup_folder
from freshper.workflow.plan import Plan


@pytest.fixture(autouse=True)
def _in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def plan(text, **config):
    Path("mine.yaml").write_text(text if "envs" in text.split("extra")[0] else f"envs: frozenlake\n{text}")
    return Plan({"study": "mine.yaml"} | config)


def arms(text, **config):
    runs = plan(text, **config).runs
    return {str(folder.parent.relative_to("results/mine/runs")): spec for folder, spec in runs.items()}


def finish(planned):
    planned.freeze()
    for folder in planned.runs:
        (folder / "result.json").touch()
        (folder / "provenance.json").write_text('{"format": 2, "fingerprints": {}, "starts": []}')


def test_a_sweep_is_a_product_over_the_keys_that_each_method_reads():
    specs = arms("methods: [on_policy, fifo, uniform]\nsweep: {capacity: [64, 5000], replay_ratio: [1, 3]}")
    assert {
        name: tuple(map(spec.part_keys.get, ("capacity", "replay_ratio"))) for name, spec in specs.items()
    } == {
        "frozenlake/on_policy": (None, None),
        "frozenlake/fifo": (5000, 3),
        "frozenlake/fifo-capacity_64": (64, 3),
        "frozenlake/fifo-replay_ratio_1.0": (5000, 1),
        "frozenlake/fifo-capacity_64-replay_ratio_1.0": (64, 1),
        "frozenlake/uniform": (5000, None),
        "frozenlake/uniform-capacity_64": (64, None),
    }
    assert specs["frozenlake/fifo-capacity_64"].swept == {"capacity": 64}


@pytest.mark.parametrize(
    "sweep",
    [
        "{slippery: [no, yes]}",
        "{rules.slippery: 'false, true'}",
        "{rules: {slippery: [true, false, 'true']}}",
        "{rules: [{slippery: false}, {slippery: true, size: 4}]}",
    ],
)
def test_a_rule_makes_another_setting_however_it_is_typed(sweep):
    specs = arms(f"envs: frozenlake\nmethods: per\nsweep: {sweep}")
    assert {name: spec.rules["slippery"] for name, spec in specs.items()} == {
        "frozenlake/per": False,
        "frozenlake-slippery_true/per": True,
    }


def test_a_setting_without_the_swept_rule_runs_once():
    assert len(arms("envs: [frozenlake, gsm8k]\nmethods: per\nsweep: {slippery: [no, yes]}")) == 3


def test_two_blocks_that_ask_for_one_run_get_one():
    text = """methods: rtpg
sweep: {window: [2, 4]}
extra:
  - {envs: frozenlake, methods: rtpg, window: 2.0, sweep: {coefficients: [Adaptive, naive]}}
  - {envs: frozenlake, methods: rtpg, capacity: 64}
"""
    assert Counter((spec.window, spec.coefficients) for spec in arms(text).values()) == {
        (2, "adaptive"): 1,
        (4, "adaptive"): 1,
        (2, "naive"): 1,
    }


def test_a_sweep_beats_the_file_and_the_command_line_narrows_it():
    text = "methods: fifo\nper_env: {frozenlake: {capacity: 99}}\nsweep: {capacity: [64, 99, 512]}"
    whole = arms(text)
    assert [spec.capacity for spec in whole.values()] == [64, 99, 512]
    assert arms(text, capacity=512) == {"frozenlake/fifo-capacity_512": whole["frozenlake/fifo-capacity_512"]}
    typed = arms(text, methods="per", sweep={"final_alpha": ["null", "0"]})  # as Snakemake passes it
    assert [spec.final_alpha for spec in typed.values()] == [None, 0]


def test_tau_may_stand_in_the_sweep():
    assert list(arms("methods: [per, freshper]\nsweep: {tau: [5, inf]}")) == list(
        arms("methods: [per, freshper]\ntau: [5, inf]")
    )


def test_a_dotted_key_keeps_the_rest_of_its_block():
    text = "envs: gsm8k\nmethods: per\ndata: {train: a.csv, test: t.csv}\nsweep: {data.train: [a.csv, b.csv]}"
    assert [spec.rules["data"] for spec in arms(text).values()] == [
        {"train": name, "test": "t.csv"} for name in ("a.csv", "b.csv")
    ]


def test_a_value_that_the_run_cannot_do_without_stays():
    specs = arms("methods: freshper\npriority: td\nsweep: {backbone: ppo}")
    assert list(specs) == ["frozenlake/freshper-tau30-backbone_ppo"]


def test_any_value_gets_a_safe_folder_of_its_own():
    models = ["org/Model", "org/model", "org.model", "../..", "it's $(x); `y`", "模型", "模", "a,b={c}"]
    models += ["x" * 300, "x" * 301]
    planned = plan(yaml_files.dump({"envs": "gsm8k", "methods": "per", "sweep": {"model": models}}))
    planned.freeze()
    stored = list(Path("results/mine").glob("runs/*/*/*/spec.yaml"))
    assert sorted(read_spec(path).model for path in stored) == sorted(models)
    assert all(re.fullmatch(r"gsm8k[a-z0-9_.+-]{,100}", path.parts[3]) for path in stored)


def test_a_sweep_added_or_widened_later_leaves_the_stored_runs_alone():
    stored = {}
    for sweep, count in (("", 2), ("{capacity: [64, 5000]}", 3), ("{capacity: 64, slippery: [no, yes]}", 5)):
        planned = plan(f"methods: [on_policy, fifo]\nsweep: {sweep}")
        finish(planned)
        now = {path: path.read_text() for path in Path("results/mine/runs").rglob("spec.yaml")}
        assert len(now) == count and stored.items() <= now.items()
        stored = now


def test_swept_runs_outside_the_plan_are_still_checked():
    finish(plan("methods: fifo\nsweep: {capacity: 64, slippery: true}"))
    assert len(plan("methods: per").check_stored_runs()) == 1
    with pytest.raises(UserError, match=r"(?s)slippery_true/fifo-capacity_64.*iterations: 200 -> 9"):
        plan("methods: per", iterations=9).freeze()
    with pytest.raises(UserError, match="swept to the capacity that the study now gives"):
        plan("methods: fifo\ncapacity: 64").freeze()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sweep: {capacty: [64]}", "sweep: unknown key 'capacty'. Did you mean 'capacity'"),
        ("envs: gsm8k\nsweep: {slippery: [true]}", "unknown key 'slippery'"),
        ("sweep: [capacity]", "sweep: expected keys with their values"),
        ("sweep: {capacity: []}", "capacity has no values"),
        ("sweep: {capacity: }", "capacity has no values"),
        ("sweep: {capacity: [64, many]}", "capacity: should be a valid integer"),
        ("sweep: {capacity: [64, 8]}", "below batch_size"),
        ("sweep: {seed: [1, 2]}", "seed cannot be swept here"),
        ("sweep: {slippery: true, rules.slippery: false}", "rules.slippery is given twice"),
        ("sweep: {warm_start.reachs: [0.1]}", "Did you mean 'reaches'"),
        ("tau: 3\nsweep: {tau: 4}", "tau is given both"),
        ("methods: rtpg\nsweep: {backbone: [reinforce, ppo]}", "backbone: rtpg"),
        ("methods: [freshper, freshper_is]\nsweep: {importance_weights: [no, yes]}", "the same method"),
        ("extra: {envs: frozenlake, methods: per, alpah: 1}", "extra.0: unknown key 'alpah'"),
        ("extra: {envs: frozenlake, methods: per, seeds: 3}", "seeds cannot be swept here"),
        ("extra: {envs: frozenlake, methods: per, alpha: 1, sweep: {alpha: 2}}", "alpha is given both"),
    ],
)
def test_a_bad_sweep_is_refused_with_its_file_and_key(text, message):
    with pytest.raises(UserError, match=rf"mine\.yaml.*{message}"):
        plan(text)


def test_the_reuse_study_has_each_arm_once_and_one_start_for_each_setting_folder():
    runs = Study.load("reuse").runs()
    assert Counter((folder.parts[3].split("-")[0], spec.method) for folder, spec in runs.items()) == {
        ("frozenlake", "on_policy"): 3 * 2,
        ("frozenlake", "fifo"): 3 * 2 * 9,
        ("sokoban_simple", "on_policy"): 3 * 3,
        ("sokoban_simple", "fifo"): 3 * 3,
        ("sokoban_simple", "rtpg"): 3 * 6,
        ("sokoban_simple", "freshper"): 3 * 7,
        ("sokoban_simple", "freshper_auto"): 3,
    }
    pairs = {(folder.parts[3], setup_folder(spec)) for folder, spec in runs.items()}
    assert len(pairs) == len(dict(pairs)) == 3


def test_a_key_swept_alone_and_inside_a_block_is_refused():
    with pytest.raises(UserError, match=r"rules\.size is given twice"):
        plan("sweep: {rules: [{size: 4, max_turns: 5}, {size: 5}], size: [4, 6]}")


def test_a_sweep_that_no_method_reads_is_pointed_out(caplog):
    assert len(plan("methods: [on_policy, uniform]\nsweep: {alpha: [0.3, 1]}").runs) == 2
    assert "sweeps alpha, which none of its methods reads" in caplog.text


def test_true_is_no_value_for_a_number_that_may_be_null():
    with pytest.raises(UserError, match="final_alpha: expected a number"):
        plan("sweep: {final_alpha: [null, true]}")
