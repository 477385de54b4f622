"""A trainer that plays back given rewards, and a sampler that plays back given replies."""

import itertools
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
from support import trajectory

from freshper.config.resolve import resolve
from freshper.methods import PolicyOutput, Turn
from freshper.rollout.sampler import Completion


class Scripted:
    """Episodes are numbered from 0 as they are played. The stream counts problems up, round any pool."""

    def __init__(self, method, **keys):
        self.spec = resolve("gsm8k", method, overrides=keys)
        self.method, self.estimator, self.loss = self.spec.parts()
        self.method.setup()
        pool = self.spec.problem_pool
        self.stream, self.ids = itertools.cycle(range(pool)) if pool else itertools.count(), itertools.count()
        self.iteration = self.updates = self.step = 0
        self.entropies, self.texts, self.resets = {}, {}, []

    def play(self, *groups):
        """One iteration, which must use up these groups of rewards. Returns each update as id: advantage."""
        self.iteration += 1
        self.script, self.groups = list(groups), itertools.count()
        self.problems, self.scored, self.batches, self.options = [], [], [], []
        self.method.iterate(self)
        assert not self.script
        return [{one.id: round(float(one.advantages[0]), 4) for one in batch} for batch in self.batches]

    def next_problems(self, count):
        return list(itertools.islice(self.stream, count))

    def collect(self, problems=None, group_size=None, *, advantages=True):
        size, episodes = group_size or self.spec.group_size, []
        for problem in self.next_problems(self.spec.batch_size // size) if problems is None else problems:
            rewards, group = self.script.pop(0), next(self.groups)
            assert len(rewards) == size
            self.problems.append(problem)
            for reward, number in zip(rewards, self.ids, strict=False):
                reply = (self.texts.get(number, number),)
                one = trajectory(replies=[reply], rewards=[reward], id=number, group=group, problem=problem)
                reference = np.float32([-0.1 * (number + 1)])
                episodes.append(replace(one, success=reward == 1, reference_logprobs=reference))
        return self.compute_advantages(episodes) if advantages else episodes

    def compute_advantages(self, episodes):
        episodes = list(episodes)
        return self.estimator.compute_advantages(episodes, []) if episodes else []

    def score(self, episodes):
        self.scored += [one.id for one in episodes]
        return [PolicyOutput(one.logprobs, np.float32([self.entropies.get(one.id, 1)])) for one in episodes]

    def decode(self, episode):
        return [Turn(str(episode.problem), "", episode.reward, False)]

    def reset(self, share):
        self.resets.append((share, self.updates, len(self.problems)))

    def update(self, episodes, weights=None, **options):
        if episodes := list(episodes):
            self.batches.append(episodes)
            self.options.append(options | {"weights": weights})
            self.updates += 1
        return [PolicyOutput(one.logprobs, one.logprobs) for one in episodes]


class Parrot:
    """A sampler that gives these replies in turn, and then again. It never stops early."""

    def __init__(self, *replies):
        self.replies, self.requests, self.waiting = itertools.cycle(replies), [], []

    def running_batch(self, episodes):
        return nullcontext(self)

    def add(self, request):
        self.requests.append(request)
        self.waiting.append(request)

    def advance(self):
        request = self.waiting.pop(0)
        tokens = next(self.replies)[: request.max_tokens]
        return {request.episode: Completion(tokens, [-1.0] * len(tokens))}

    def forget(self, episode):
        pass
