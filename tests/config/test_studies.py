import math
from collections import Counter

import pytest

from freshper.config import project
from freshper.config.project import scales, usual_settings
from freshper.config.resolve import parse_assignments, resolve, revise
from freshper.config.study import Study, read_baseline
from freshper.errors import UserError
from freshper.runs.migrations import read_spec
from freshper.tuning.searches import planned_runs


@pytest.fixture
def study(tmp_path):
    def load(text, **overrides):
        path = tmp_path / "mine.yaml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return list(Study.load(path, overrides).runs().values())

    return load


def arms(specs):
    return Counter((spec.method, spec.part_keys.get("tau")) for spec in specs)


@pytest.mark.parametrize("name", project.studies())
def test_every_shipped_study_expands(name):
    if name.startswith("pretrained"):
        pytest.importorskip("reasoning_gym")
    assert (
        len(planned_runs(Study.load(name, {"envs": "frozenlake_vlm"} if name == "leaderboard" else {}))) >= 3
    )


@pytest.mark.parametrize("scale", scales())
@pytest.mark.parametrize("env", usual_settings())
def test_every_spec_survives_its_file(env, scale, tmp_path):
    spec = resolve(env, "freshper", scale, overrides={"tau": "inf"})
    (tmp_path / "spec.yaml").write_text(spec.to_yaml())
    assert read_spec(tmp_path / "spec.yaml") == spec == revise(spec, {})


def test_an_optional_setting_is_run_only_by_name_and_gives_way_to_a_usual_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "envs/optional").mkdir(parents=True)
    lake = "environment: freshper.envs.frozenlake:FrozenLake\nmax_turns: 20\nsize: {}"
    for file, size in {"optional/rare": 5, "optional/twice": 6, "twice": 7}.items():
        (tmp_path / f"envs/{file}.yaml").write_text(lake.format(size))
    every = Study.load("small", {"envs": "all"}).grid.envs
    assert "twice" in every and not {"rare", "needle_haystack"} & set(every)
    runs = Study.load("small", {"envs": "rare,twice"}).runs().values()
    assert {spec.env: spec.rules["size"] for spec in runs} == {"rare": 5, "twice": 7}


def test_quick_is_nine_settings_four_arms_and_the_ablation():
    assert arms(Study.load("quick").runs().values()) == {
        ("on_policy", None): 9,
        ("per", None): 9,
        ("freshper", 10): 9,
        ("freshper", 30): 9,
        ("freshper_is", 10): 1,
        ("freshper_is", 30): 1,
    }


def test_methods_without_tau_run_once_and_repeats_collapse(study):
    specs = study("envs: [gsm8k, GSM8K]\nmethods: [per, PER, recency]\ntau: [5, 5.0, inf]\nseeds: 2")
    assert arms(specs) == {("per", None): 2, ("recency", 5): 2, ("recency", math.inf): 2}


def test_typed_forms_are_understood(study):
    text = "\ufeffenvs: Sokoban-Simple\r\nmethods: FreshPER, on-policy\r\ntau: 1e2\r\nlearning_rate: 1e-6\r\n"
    specs = study(text + "capacity: 5e4\r\nseeds: [010]\r\niterations: '7'\r\n")
    assert arms(specs) == {("freshper", 100): 1, ("on_policy", None): 1}
    spec = specs[0]
    assert (spec.learning_rate, spec.capacity, spec.seed, spec.iterations) == (1e-6, 50_000, 10, 7)


def test_the_command_line_beats_per_env_which_beats_the_file(study):
    text = (
        "envs: frozenlake,gsm8k\nmethods: per\nalpha: 0.1\nper_env: {frozenlake: {alpha: 0.2, slippery: yes}}"
    )
    assert [(spec.alpha, spec.rules.get("slippery")) for spec in study(text)] == [(0.2, True), (0.1, None)]
    assert [spec.alpha for spec in study(text, alpha=0.3)] == [0.3, 0.3]


def test_blocks_from_several_layers_are_merged(study):
    [spec] = study("envs: frozenlake\nmethods: per\nrules: {slippery: yes}\nper_env: {frozenlake: {size: 5}}")
    assert (spec.rules["slippery"], spec.rules["size"]) == (True, 5)
    [spec] = study("envs: aime\nmethods: per\nwarm_start: {reaches: 0.1}", warm_start={"max_steps": 5})
    assert (spec.warm_start.reaches, spec.warm_start.max_steps) == (0.1, 5)


def test_a_shared_priority_leaves_the_controls_as_they_are(study):
    specs = study("envs: gsm8k\nmethods: [freshper, recency]\npriority: Advantage")
    assert [spec.part_keys.get("priority") for spec in specs] == ["advantage", None]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("iteratons: 3", "unknown key 'iteratons'. Did you mean 'iterations'"),
        ("method: per", "Did you mean 'methods'"),
        ("envs: frozen_lak", "envs: unknown setting 'frozen_lak'. Did you mean 'frozenlake'"),
        ("methods: [fresper]", "Did you mean 'freshper'"),
        ("per_env: {gsm8k: {slippery: true}}", r"\(gsm8k\): unknown key 'slippery'"),
        ("warm_start: {reachs: 0.2}", "Did you mean 'reaches'"),
        ("tau: [10, 0]", "tau.1: should be greater than 0"),
        ("tau: -5", "greater than 0"),
        ("tau: .nan", "greater than 0"),
        ("capacity: 8", r"capacity \(8\) is below batch_size \(\d+\)"),
        ("batch_size: 30", "multiple of group_size"),
        ("iterations: yes", "expected a number"),
        ("iterations: 2.5", "iterations: should be a valid integer"),
        ("methods: [freshper, freshper_is]\nimportance_weights: true", "the same method"),
        ("envs: aime\nper_env: {gsm8k: {alpha: 1}}", "gsm8k has keys or extra arms, but is not in envs"),
        ("baseline: fifo", "baseline: fifo is not in methods"),
        ("baseline: fiffo", "baseline: unknown method 'fiffo'"),
        ("sweep: {tau: [0]}", "tau: should be greater than 0"),
        ("seeds: 0", "count of 1 or more"),
        ("methods: []", "at least 1"),
        ("seeds: 1\nseeds: 2", "line 2: 'seeds' is given twice"),
        ("envs:\n\t- gsm8k", "line 2"),
        ("name: ../elsewhere", "name: "),
        ("", "key: value"),
        ("# caf\xe9\nseeds: 1".encode("cp1252"), "UTF-8"),
    ],
)
def test_a_bad_study_is_refused_with_its_file_and_key(study, text, message):
    with pytest.raises(UserError, match=rf"mine\.yaml.*{message}"):
        study(text)


def test_assignments_take_numbers_paths_and_dotted_keys():
    words = ["learning_rate=1e-6", "data.train=a b/#1: x.csv", "data.test=t.csv", "warm_start=null"]
    spec = resolve("gsm8k", overrides=parse_assignments(words))
    assert (spec.learning_rate, spec.warm_start) == (1e-6, None)
    assert spec.rules["data"] == {"train": "a b/#1: x.csv", "test": "t.csv"}
    with pytest.raises(UserError, match="KEY=VALUE"):
        parse_assignments(["iterations"])


def test_another_model_gets_no_warm_start_unless_asked():
    assert resolve("gsm8k", overrides={"model": "mine"}).warm_start is None
    assert resolve("gsm8k", overrides={"model": "mine", "warm_start.reaches": 0.2}).warm_start.reaches == 0.2


def test_a_title_does_not_call_a_users_data_generated():
    assert resolve("gsm8k").label.title == "GSM8K (generated)"
    assert resolve("gsm8k", overrides={"data": "mine.csv"}).label.title == "GSM8K"


PAPER = {  # model, context, turns, iterations, tokens a turn, group, default τ, has the KL preset
    "nq_search": ("7B", 12_800, 5, 300, 4096, 4, 500, True),
    "aime": ("7B", 4096, 3, 400, 512, 4, 1000, False),
    "sokoban_simple": ("0.5B", 2048, 10, 400, 128, 2, 500, False),
    "sokoban_hard": ("0.5B", 2048, 20, 400, 128, 2, 500, False),
    "frozenlake": ("0.5B", 2048, 10, 400, 128, 2, 1000, False),
    "frozenlake_vlm": ("VL-3B", 4096, 10, 100, 128, 2, 1000, True),
    "geoqa": ("VL-3B", 4096, 3, 100, 512, 4, 500, True),
    "gsm8k": ("0.5B", 4096, 3, 400, 512, 4, 500, False),
    "cliffwalking": ("0.5B", 2048, 200, 400, 128, 2, 500, False),
}


@pytest.mark.parametrize("env", PAPER)
def test_the_paper_scale_has_the_papers_values(env):
    size, *values, with_kl = PAPER[env]
    s = resolve(env, "freshper", "paper")
    assert s.model == f"Qwen/Qwen2.5-{size}-Instruct"
    assert [s.context, s.rules["max_turns"], s.iterations, s.reply_tokens, s.group_size, s.tau] == values
    preset = (s.advantage_clip, s.kl_loss, s.kl_reward, s.entropy_bonus)
    assert preset == ((20, 0.05, 0.1, 0.01) if with_kl else (0.2, 0, 0, 0))
    assert (s.batch_size, s.eval_episodes, s.eval_every, s.learning_rate) == (128, 128, 10, 1e-6)
    assert (s.replay_updates, s.capacity, s.alpha, s.beta, s.age_unit) == (2, 50_000, 0.6, 0.4, "iterations")


def test_a_study_extends_another_and_follows_its_changes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine").mkdir()
    parent = "name: other\nenvs: gsm8k\nmethods: per\nalpha: 0.1\nper_env: {gsm8k: {beta: 0.2, gamma: 0.5}}"
    (tmp_path / "mine/parent.yaml").write_text(parent)
    (tmp_path / "mine/heir.yaml").write_text("extends: parent.yaml\nper_env: {gsm8k: {gamma: 0.9}}")
    [(folder, spec)] = Study.load("mine/heir.yaml").runs().items()
    assert (folder.parts[1], spec.alpha, spec.beta, spec.gamma) == ("heir", 0.1, 0.2, 0.9)
    (tmp_path / "mine/parent.yaml").write_text("extends: heir.yaml")
    with pytest.raises(UserError, match="extends itself"):
        Study.load("mine/heir.yaml")


@pytest.mark.parametrize(
    ("keys", "with_runs", "baseline"),
    [
        ({}, ["on_policy", "per"], "on_policy"),
        ({"methods": "fifo,per"}, ["per", "fifo"], "fifo"),
        ({"methods": "fifo"}, ["on_policy", "fifo"], "on_policy"),  # a method is added to the folder
        ({"baseline": "PER"}, ["on_policy", "per"], "per"),
    ],
)
def test_a_report_finds_the_baseline_that_the_study_recorded(
    keys, with_runs, baseline, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    study = Study.load("quick", keys | {"envs": "gsm8k"})
    assert read_baseline(study.results, with_runs) == with_runs[0]  # as in a folder of an earlier release
    study.record_baseline()
    assert read_baseline(study.results, with_runs) == baseline


def test_another_baseline_changes_no_run_but_removes_the_report(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plain, named = (Study.load("quick", {"envs": "gsm8k"} | keys) for keys in ({}, {"baseline": "per"}))
    assert plain.runs() == named.runs()
    plain.results.mkdir(parents=True)
    (report := plain.results / "report.html").touch()
    plain.record_baseline()
    assert report.exists()
    named.record_baseline()
    assert not report.exists()


BOMB = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 11)
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seeds: 20240101", r"at most 1,000\. For that one seed, write \[20240101\]"),
        ("capacity: 1e9", "capacity: 1,000,000,000 is over the limit of 10,000,000"),
        ("eval_episodes: 1e9", "eval_episodes: .* over the limit of 1,000,000"),
        ("eval_episodes: 1e6\neval_samples: 2", "over the limit of 1,000,000"),
        ("warm_start: {check_episodes: 1e9}", "over the limit"),
        ("seeds: 1000\nsweep: {gamma: [0.1, 0.2, 0.3, 0.4]}", "108,000 runs, over the limit of 100,000"),
        (BOMB, "over the limit of 100,000 values"),
        ("a: &a [*a]", "over the limit"),
        ("a: " + "[" * 500, "32 levels"),
        ("pass_at: 4", "Raise eval_samples"),
        ("envs: frozenlake\ntest_sets: {big: {sise: 5}}", "test_sets.big: unknown key 'sise'"),
    ],
    ids=lambda value: value[:30],
)
def test_a_value_past_a_limit_is_refused_with_that_limit(study, text, message):
    with pytest.raises(UserError, match=rf"mine\.yaml.*{message}"):
        study(text)


def test_a_name_that_looks_like_a_date_is_a_name(tmp_path):
    (tmp_path / "mine.yaml").write_text("name: 2026-13-01")
    assert Study.load(tmp_path / "mine.yaml").results.name == "2026-13-01"
