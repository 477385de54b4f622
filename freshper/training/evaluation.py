"""What a set of episodes says about a policy."""

from collections.abc import Sequence
from statistics import fmean

from freshper.trajectory import Trajectory


def summarise(episodes: Sequence[Trajectory]) -> dict[str, float]:
    measures = sorted({name for episode in episodes for name in episode.measures})
    return {
        "success": fmean(episode.success for episode in episodes),
        "score": fmean(episode.score for episode in episodes),
        "episodes": len(episodes),
        "problems": len(set(map(_opening, episodes))),
    } | {name: fmean(e.measures[name] for e in episodes if name in e.measures) for name in measures}


def _opening(episode: Trajectory) -> tuple[bytes, tuple[bytes, ...]]:
    return episode.tokens[: episode.is_action.argmax()].tobytes(), episode.images[:1]
