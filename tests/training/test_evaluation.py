import json
from itertools import combinations

import oracle
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file
from support import metrics, spec_for, train, trainer_for

from freshper.errors import UserError
from freshper.report import collect
from freshper.training.evaluation import pass_at


@pytest.mark.parametrize(("samples", "successes", "k"), [(8, 2, 4), (5, 0, 2), (5, 4, 2), (6, 3, 1)])
def test_pass_at_k_is_the_share_of_subsets_with_a_success(samples, successes, k):
    subsets = [any(n < successes for n in subset) for subset in combinations(range(samples), k)]
    assert pass_at(k, samples, successes) == pytest.approx(sum(subsets) / len(subsets))


def test_each_problem_is_played_several_times_for_avg_and_pass(text_model):
    row, episodes = trainer_for(text_model, eval_episodes=16, eval_samples=4, pass_at="1,4").evaluate()
    won = pd.Series([episode.success for episode in episodes]).groupby([e.problem for e in episodes])
    assert won.size().tolist() == [4] * 16
    assert (
        row["eval_avg@4"]
        == row["eval_pass@1"]
        == row["eval_success"]
        < row["eval_pass@4"]
        == won.any().mean()
    )


def test_a_greedy_evaluation_takes_the_likeliest_token_and_leaves_training_alone(text_model):
    greedy, usual = trainer_for(text_model, eval_temperature=0), trainer_for(text_model)
    model = oracle.load(text_model)
    for episode in greedy.evaluate()[1]:
        likeliest = oracle.distributions(model, episode, 1).argmax(1)
        assert likeliest.tolist() == episode.tokens[episode.is_action].tolist()
    assert greedy.iterate() == usual.iterate()


def test_named_test_sets_are_tested_whole_and_reach_the_curves(text_model, tmp_path):
    for name, numbers in {"own": range(10), "other": range(20, 27)}.items():
        (tmp_path / f"{name}.csv").write_text("question,answer\n" + "".join(f"q{n},{n}\n" for n in numbers))
    keys = {"data": str(tmp_path / "own.csv"), "iterations": 1, "eval_episodes": 3, "final_eval": "whole"}
    keys |= {"eval_samples": 2, "test_sets": {"other": str(tmp_path / "other.csv")}}
    train(tmp_path / "runs/gsm8k/on_policy/seed0", spec_for(text_model, "gsm8k", "on_policy", **keys))
    collect(tmp_path)
    curves = pd.read_csv(tmp_path / "curves.csv")
    assert (curves.problems.tolist(), curves["other/problems"].tolist()) == ([2, 2], [3, 7])
    assert curves["other/episodes"].tolist() == [6, 14] and "other/pass@2" in curves


def test_only_the_last_evaluation_has_the_final_number_of_episodes(text_model, tmp_path):
    train(tmp_path, spec_for(text_model, iterations=2, eval_every=1, eval_episodes=3, final_eval=7))
    assert [row["eval_episodes"] for row in metrics(tmp_path)] == [3, 3, 7]


@pytest.mark.parametrize("typed", [0, 2.5, True, "all", 10**7])
def test_a_final_evaluation_of_no_clear_size_is_refused(text_model, typed):
    with pytest.raises(UserError, match=r"final_eval.*(expected sample, whole or a number|over the limit)"):
        spec_for(text_model, final_eval=typed)


def test_chosen_and_best_weights_are_kept_as_folders_that_transformers_loads(text_model, tmp_path):
    keys = {
        "iterations": 6,
        "eval_every": 1,
        "eval_episodes": 16,
        "lr_schedule": "constant",
        "method": "epochs",
    }
    run = train(tmp_path / "run", spec_for(text_model, keep_iterations=[2], keep_best=True, **keys))
    scores = [row["validation_success"] for row in metrics(run)]
    best = scores.index(max(scores))
    assert {path.name for path in (run / "policies").iterdir()} == {"000002", f"{best:06}", "best"}
    scored = trainer_for(run / "policies/best", eval_split="validation", **keys).evaluate()[0]
    assert scored["eval_success"] == max(scores) > min(scores)
    short = train(tmp_path / "short", spec_for(text_model, **keys | {"iterations": 2}))
    kept = oracle.load(run / "policies/000002").state_dict()
    for name, weight in load_file(short / "policy/model.safetensors").items():
        torch.testing.assert_close(kept[name], weight, rtol=0, atol=0)
    assert json.loads((run / "result.json").read_text())["iteration"] == 6
