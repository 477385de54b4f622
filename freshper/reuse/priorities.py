"""How much an episode is worth replaying, before its age counts."""

import numpy as np

from freshper.config.spec import RunSpec
from freshper.objectives.critic import td_errors, turn_rewards
from freshper.trajectory import Seen, Trajectory


def base_priority(episode: Trajectory, seen: Seen, spec: RunSpec) -> float:
    match spec.priority:
        case "reward":
            return abs(episode.score)
        case "advantage":
            assert episode.advantages is not None
            return float(np.abs(episode.advantages).mean())
        case "td":
            assert seen.values is not None
            errors = td_errors(turn_rewards(episode, spec.kl_reward), seen.values, spec.gamma, spec.td_steps)
            return float(np.abs(errors).mean())
        case "constant":
            return 1.0
