"""Which episodes evaluate a policy, and what they say about it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import fmean

from freshper.config.spec import RunSpec
from freshper.envs.base import Split
from freshper.rollout.collector import Task
from freshper.training.problems import EVERY_PROBLEM, Usable
from freshper.training.tasks import evaluation_tasks
from freshper.trajectory import Trajectory

Play = Callable[[Sequence[Task]], list[Trajectory]]


def evaluate(
    spec: RunSpec, play: Play, *, is_last: bool, usable: Usable = EVERY_PROBLEM
) -> tuple[dict[str, float], list[Trajectory]]:
    """The figures of the setting's own split, with its episodes, and each test set's as NAME/FIGURE."""
    episodes = play(tasks_for(spec, spec.eval_split, is_last, usable=usable))
    figures = summarise(episodes) | _of_repeats(spec, episodes)
    for name in spec.test_sets:
        played = play(tasks_for(spec, "test", is_last, name, usable))
        figures |= {f"{name}/{key}": v for key, v in (summarise(played) | _of_repeats(spec, played)).items()}
    return figures, episodes


def tasks_for(
    spec: RunSpec, split: Split, is_last: bool, test_set: str | None = None, usable: Usable = EVERY_PROBLEM
) -> list[Task]:
    """Over a whole split, every problem comes equally often."""
    extent = spec.final_eval if is_last else "sample"
    problems, whole = extent if isinstance(extent, int) else spec.eval_episodes, extent == "whole"
    if (whole or spec.eval_samples > 1) and (count := usable.count(spec, split, test_set)):
        if spec.eval_samples > 1:
            problems = count if whole else min(problems, count)
        else:
            problems = math.ceil(problems / count) * count
    tasks = evaluation_tasks(split, problems, spec.seed, spec.eval_samples, usable, test_set)
    return [replace(task, temperature=spec.eval_temperature) for task in tasks]


def summarise(episodes: Sequence[Trajectory]) -> dict[str, float]:
    measures = sorted({name for episode in episodes for name in episode.measures})
    return {
        "success": fmean(episode.success for episode in episodes),
        "score": fmean(episode.score for episode in episodes),
        "episodes": len(episodes),
        "problems": len(set(map(_opening, episodes))),
    } | {name: fmean(e.measures[name] for e in episodes if name in e.measures) for name in measures}


def pass_at(k: int, samples: int, successes: int) -> float:
    """The unbiased estimate of the chance that one of k tries succeeds (Chen et al., arXiv 2107.03374)."""
    return 1 - math.comb(samples - successes, k) / math.comb(samples, k)


def _of_repeats(spec: RunSpec, episodes: Sequence[Trajectory]) -> dict[str, float]:
    if (samples := spec.eval_samples) == 1:
        return {}
    wins = [sum(one.success for one in episodes[n : n + samples]) for n in range(0, len(episodes), samples)]
    passes = {f"pass@{k}": fmean(pass_at(k, samples, won) for won in wins) for k in spec.pass_at or [samples]}
    return {f"avg@{samples}": fmean(wins) / samples} | passes


def _opening(episode: Trajectory) -> tuple[bytes, tuple[bytes, ...]]:
    return episode.tokens[: episode.is_action.argmax()].tobytes(), episode.images[:1]
