"""Episodes played by the environment's own solver, with a mistake now and then."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from freshper.envs import Env, Observation, Step
from freshper.errors import UserError
from freshper.rollout.chat import Chat
from freshper.rollout.episode import Episode
from freshper.trajectory import Stop, Trajectory


@dataclass(frozen=True)
class Turn:
    observation: Observation
    reply: str
    is_mistake: bool
    step: Step


def demonstrate(env: Env[Any], seed: int, mistake_rate: float) -> Iterator[Turn]:
    rng = np.random.default_rng(seed)
    observation = env.reset(seed, "train")
    while env.turns_left:
        try:
            best = env.solve()
        except NotImplementedError:
            raise UserError(
                f"warm_start: {type(env).__name__} has no solve() to learn from. "
                "Add one, or name a pretrained model and set 'warm_start: null'."
            ) from None
        if best is None:
            return
        reply = (env.guess(rng) if rng.random() < mistake_rate else None) or best
        step = env.step(reply)
        yield Turn(observation, reply, reply != best, step)
        observation = step.observation


def lesson(env: Env[Any], chat: Chat, seed: int, mistake_rate: float, context: int) -> Trajectory | None:
    """A demonstration as tokens. Mistakes stay in the history, but are not to be imitated."""
    episode, prompt = Episode(env), None
    reply: list[int] = []
    for turn in demonstrate(env, seed, mistake_rate):
        prompt = (
            chat.next_prompt(prompt, reply, turn.observation) if prompt else chat.prompt(turn.observation)
        )
        reply = chat.reply(turn.reply, prompt)
        if len(episode.tokens) + len(prompt.tokens) + len(reply) > context:
            break
        if turn.is_mistake:
            episode.add_observation(replace(prompt, tokens=prompt.tokens + reply))
        else:
            episode.add_observation(prompt)
            episode.add_response(reply, [0.0] * len(reply), turn.step)
    episode.stop = Stop.FINISHED
    return episode.trajectory() if episode.steps else None
