"""Evaluating a policy on held-out problems: when, on which tasks, and with which figures."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np

from freshper.config.spec import RunSpec
from freshper.envs.base import Split
from freshper.rollout.collector import Task
from freshper.training.problems import ALL_PROBLEMS, UsableProblems, evaluation_tasks
from freshper.trajectory import Trajectory

Play = Callable[[Sequence[Task]], list[Trajectory]]


def next_evaluation(spec: RunSpec, iteration: int) -> int:
    """Return the first iteration from this one on that ends in an evaluation."""
    return min(math.ceil(iteration / spec.eval_every) * spec.eval_every, spec.iterations)


def evaluate(
    spec: RunSpec, play: Play, usable: UsableProblems, *, is_last: bool
) -> tuple[dict[str, float], list[Trajectory]]:
    """Return the figures and episodes of the setting's own split. A test set's figures are NAME/FIGURE."""
    episodes = play(tasks_for(spec, spec.eval_split, is_last, usable=usable))
    figures = summarise(episodes) | _pass_rates(spec, episodes)
    for name in spec.test_sets:
        played = play(tasks_for(spec, "test", is_last, name, usable))
        for key, value in (summarise(played) | _pass_rates(spec, played)).items():
            figures[f"{name}/{key}"] = value
    return figures, episodes


def tasks_for(
    spec: RunSpec,
    split: Split,
    is_last: bool,
    test_set: str | None = None,
    usable: UsableProblems = ALL_PROBLEMS,
) -> list[Task]:
    """Return the tasks of one evaluation. In one of a whole split, every problem comes equally often."""
    extent = spec.final_eval if is_last else "sample"
    problems = extent if isinstance(extent, int) else spec.eval_episodes
    available = usable.count(spec, split, test_set) or problems
    if extent == "whole":
        problems = math.ceil(problems / available) * available
    if spec.eval_samples > 1:  # no problem may come twice
        problems = min(problems, available)
    tasks = evaluation_tasks(split, problems, spec.seed, spec.eval_samples, usable, test_set)
    return [replace(task, temperature=spec.eval_temperature) for task in tasks]


def summarise(episodes: Sequence[Trajectory]) -> dict[str, float]:
    """Return the episodes' mean success, score and measures, and how many distinct problems they played."""
    first_prompts = {(one.tokens[: one.is_action.argmax()].tobytes(), one.images[:1]) for one in episodes}
    figures = {
        "success": fmean(episode.success for episode in episodes),
        "score": fmean(episode.score for episode in episodes),
        "episodes": len(episodes),
        "problems": len(first_prompts),
    }
    for name in sorted({name for episode in episodes for name in episode.measures}):
        figures[name] = fmean(episode.measures[name] for episode in episodes if name in episode.measures)
    return figures


def pass_at(k: int, samples: int, successes: int) -> float:
    """Estimate without bias the chance that one of k tries succeeds (Chen et al., arXiv 2107.03374)."""
    return 1 - math.comb(samples - successes, k) / math.comb(samples, k)


def _pass_rates(spec: RunSpec, episodes: Sequence[Trajectory]) -> dict[str, float]:
    """Return avg@N and pass@k, if each problem was played several times in a row."""
    samples = spec.eval_samples
    if samples == 1:
        return {}
    successes = np.reshape([episode.success for episode in episodes], (-1, samples)).sum(axis=1).tolist()
    figures = {f"avg@{samples}": fmean(successes) / samples}
    for k in spec.pass_at or [samples]:
        figures[f"pass@{k}"] = fmean(pass_at(k, samples, count) for count in successes)
    return figures
