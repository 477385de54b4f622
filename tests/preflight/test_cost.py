import json

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import save_file

from freshper.cli.preflight import cost
from freshper.config.study import Study
from freshper.preflight.cost import write_costs
from freshper.runs.folder import RunFolder
from freshper.workflow.jobs import Job

PLANNED = {"iterations", "eval_every", "checkpoint_every", "label"}


def differing(one, other):
    ours, theirs = one.model_dump(), other.model_dump()
    rules = {key for key in ours["rules"] if ours["rules"][key] != theirs["rules"][key]}
    return {key for key in ours if ours[key] != theirs[key]} - {"rules"} | rules


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def by_name(study):
    return {folder.parts[-3:]: spec for folder, spec in Study.load(study).runs().items()}


def test_the_rehearsals_differ_from_the_study_only_where_they_must():
    paper, rehearsal, cpu = map(by_name, ("paper", "rehearsal", "rehearsal_cpu"))
    assert {(s.env, s.method) for s in rehearsal.values() if s.env == "frozenlake"} == {
        (s.env, s.method) for s in paper.values() if s.env == "frozenlake"
    }
    assert len({spec.env for spec in rehearsal.values()}) == 9 and cpu.keys() == rehearsal.keys()
    assert set().union(*(differing(spec, paper[name]) for name, spec in rehearsal.items())) == PLANNED
    assert set().union(*(differing(spec, rehearsal[name]) for name, spec in cpu.items())) == {
        *("device", "model", "image_side", "warm_start", "data", "corpus", "retriever", "held_out"),
        *("batch_size", "context", "reply_tokens", "eval_every", "eval_episodes", "final_eval"),
        *("micro_batch_tokens", "kv_cache_gb"),
    }
    assert all(spec.label.rehearsal for spec in cpu.values())


def rehearse(study):
    """Iterations of 10 s, or 30 with replay; evaluations of 5 s, and 100 for the last."""
    for folder, spec in Study.load(study, {"envs": "aime", "methods": "on_policy,per"}).runs().items():
        run, replays = RunFolder(folder), spec.method == "per"
        run.freeze(spec)
        Job(nodes=2, gpus=4, cpus=16).write(folder)
        iteration = {"time_collect": 4, "time_update": 6 + 20 * replays, "time_evaluate": 5}
        last = {"time_evaluate": 100, "time_checkpoint": 50, "time_save": 165, "memory_node_gb": 60}
        last |= {"memory_buffer_gb": 0.0256} if replays else {}
        run.rewrite_metrics([{"time_startup": 300, "time_evaluate": 5}, iteration, iteration | last])
        run.policy.mkdir()
        save_file({"weight": np.zeros(500_000, np.float16)}, run.policy / "model.safetensors")
        run.result_file.write_text(json.dumps({"format": 1}))
    return folder.parents[3]


def test_the_cost_of_the_study_is_that_of_a_worked_example(capsys):
    folder = rehearse("rehearsal")
    cost()
    printed = capsys.readouterr().out
    [aime] = pd.read_csv(folder / "cost.csv").itertuples()
    # 400 iterations, 40 evaluations and the last, and a save in each full hour.
    on_policy, replay = 300 + 4000 + 200 + 100 + 50, 300 + 12_000 + 200 + 100 + 3 * 50
    assert aime.runs == 30 and aime.gpu_hours == pytest.approx(8 * (3 * on_policy + 27 * replay) / 3600)
    assert aime.policies_gb == pytest.approx(0.03, rel=0.01)
    # 256 episodes took 0.0256 GB, so the buffer's 50,000 take 5.
    assert aime.checkpoint_gb == pytest.approx(5.006)
    assert (aime.memory_gb, aime.hours, aime.notice_seconds) == (98, 6, 300)
    assert "796 GPU-hours" in printed and "30 of nq_search" in printed and "not the cost" not in printed


def test_a_rehearsal_at_other_sizes_says_that_its_cost_is_not_the_studys():
    text = " ".join(write_costs(rehearse("rehearsal_cpu"), Study.load("paper")).split())
    assert "not the cost of paper itself" in text and "device" in text and "model" in text
