"""Every idea that was tried for `saver`, each behind a key. Some reach past the methods' interface."""

import re
from dataclasses import replace

import numpy as np
import torch

from freshper.envs import env_factory
from freshper.methods import Method, Restart
from freshper.objectives import Loss
from freshper.rollout.chat import Chat
from freshper.training.trainer import learning_rate
from freshper.training.warm_start import demonstration_episode


def sums(values, lengths):
    """Return, for each token, the sum over its segment."""
    index = torch.from_numpy(np.repeat(np.arange(len(lengths)), lengths))
    return torch.zeros(len(lengths)).index_add(0, index, values)[index]


def logit(logprobs):
    return logprobs - (-logprobs.expm1()).clamp(min=1e-4).log()


class Outcome(Loss):
    """Imitates tokens of positive weight, and makes the replies or episodes of negative weight unlikely."""

    def per_token(self, tokens):
        keys, weight, logprobs = self.options, tokens.advantages, tokens.logprobs
        lengths = tokens.lengths
        if keys.blame == "turn":
            lengths = np.concatenate([episode.reply_lengths for episode in tokens.episodes])
        chance = sums(logprobs.detach() * (weight != 0), lengths).exp()
        odds = (chance / (1 - chance).clamp(min=1e-4)).clamp(max=keys.odds_cap)
        if keys.luck:  # the gradient of −ln(1 − (1 − luck)·π)
            odds = (1 - keys.luck) * chance / (1 - (1 - keys.luck) * chance)
        pull = chance**keys.power
        if keys.tempered:  # logistic regression of the outcome on the episode's log-odds
            beta = 1 + (keys.tempered - 1) * self.progress
            total = sums(logprobs.detach() * (weight != 0), lengths)
            wrong = torch.sigmoid(-weight.sign() * beta * logit(total))
            return -weight * logprobs * (wrong / (1 - chance).clamp(min=1e-4)).clamp(max=keys.odds_cap)
        if keys.regress:  # (β log(π/μ) − A)², as in OAPL
            gap = keys.regress * sums(logprobs.detach() - tokens.behaviour_logprobs, lengths)
            return (gap - weight) * logprobs
        if keys.enough:  # a token is pulled no further than this far from the odds with which it was played
            gain = logit(logprobs.detach()) - logit(tokens.behaviour_logprobs)
            weight = weight * (gain * weight.sign() < keys.enough)
        loss = -weight * logprobs * pull.where(weight > 0, chance if keys.odds_cap == 1 else odds)
        entropy = tokens.entropy if keys.sharpen_failures else tokens.entropy * (weight > 0)
        return loss + keys.sharpen * self.progress**keys.sharpen_late * entropy


class Ideas(Method):
    defaults = {"kl_reward": 0, "kl_loss": 0, "entropy_bonus": 0}
    chooses_problems = True

    class Keys(Method.Keys):
        updates: int = 12
        failures: float = 0.0  # their share of a batch
        failure_weight: float = 1.0
        failure_window: int = 0  # only so many of the newest
        blame: str = "episode"
        odds_cap: float = 4.0
        power: float = 0.0
        sharpen: float = 0.0
        sharpen_late: float = 0.0
        discount: float = 1.0
        retries: int = 0
        retry_share: float = 0.5
        restart: str = "start"
        loops: bool = False
        loop_weight: float = 0.0
        average: float = 0.0
        shrink: float = 0.0
        regress: float = 0.0
        critic: float = 0.0
        observations: float = 0.0
        solver: bool = False
        rounds: int = 1
        enough: float = 0.0
        reset: float = 0.0
        reset_after: float = 0.0
        decay: float = 0.0
        sharpen_failures: bool = True
        shrink_until: float = 1.0
        ramp: bool = False
        tempered: float = 0.0
        prior: float = 0.0
        luck: float = 0.0
        recent: float = 0.0

    def setup(self):
        self.random = np.random.default_rng(self.run.seed)
        self.successes, self.failed, self.open, self.tries = [], [], [], {}
        self.loss = Outcome.__new__(Outcome)
        self.loss.options = self.keys
        self.start = self.mean = None

    def iterate(self, trainer):
        keys = self.keys
        self.loss.progress = trainer.iteration / self.run.iterations
        pace = learning_rate(trainer.spec, trainer.iteration) / trainer.spec.learning_rate
        weights = [weight for _, weight in trainer.engines.learner.weights()]
        if self.start is None:
            self.start, self.mean = [w.clone() for w in weights], [w.clone() for w in weights]
        for _ in range(keys.rounds):
            if keys.shrink:
                torch._foreach_lerp_(weights, self.start, keys.shrink * max(0, 1 - self.loss.progress / keys.shrink_until))
            if keys.prior:  # the start weights count for so many iterations' data
                share = keys.prior / (keys.prior + trainer.iteration)
                torch._foreach_lerp_(weights, self.start, share * (1 - self.loss.progress))
            if keys.reset:  # in step with the learning rate
                torch._foreach_lerp_(weights, self.start, keys.reset * pace)
            self.play(trainer, self.run.batch_size // keys.rounds)
            if keys.reset_after:  # the policy that plays is not the reset one
                torch._foreach_lerp_(weights, self.start, keys.reset_after * pace)
                for episode in trainer.accounts.current.played:
                    episode.usage.birth_logprobs = episode.logprobs
            for _ in range(round(keys.updates / keys.rounds * (2 * self.loss.progress if keys.ramp else 1) + 0.01)):
                trainer.update(self.draw(trainer), loss=self.loss)
                if keys.decay:
                    torch._foreach_lerp_(weights, self.start, keys.decay * pace)
                if keys.average:
                    torch._foreach_lerp_(self.mean, weights, 1 - keys.average)
            if keys.average:
                torch._foreach_copy_(weights, self.mean)

    def play(self, trainer, count):
        keys = self.keys
        again = self.open[: int(count * keys.retry_share)]
        self.open = self.open[len(again) :]
        problems = [self.retry(trainer, one) for one in again] + trainer.next_problems(count - len(again))
        fresh = trainer.collect(problems, 1, advantages=False)
        for episode in fresh:
            if keys.solver:  # an upper bound, and no method
                chat = self.chat = getattr(self, "chat", None) or Chat.for_run(trainer.spec, trainer.engines.source)
                shown = demonstration_episode(env_factory(trainer.spec)(), chat, episode.problem, 0, 2048)
                self.successes.append(replace(shown, version=-1).with_advantages(1))
                continue
            self.tries[episode.problem] = self.tries.get(episode.problem, 0) + 1
            if not episode.success and self.tries[episode.problem] <= keys.retries:
                self.open.append(episode)
            (self.successes if episode.success else self.failed).append(self.weighted(trainer, episode))

    def retry(self, trainer, episode):
        turns = len(episode.spans)
        keep = 0
        if self.keys.restart == "random":
            keep = int(self.random.integers(turns))
        if self.keys.restart == "loop":
            keep = int(np.argmax(self.looped(trainer, episode)))
        if self.keys.restart == "cut":
            keep = np.flatnonzero(~self.looped(trainer, episode)[:-1]).tolist()
            keep = keep if len(keep) < turns - 1 else 0
        return Restart(episode, keep, train_given=True) if keep else episode.problem

    def looped(self, trainer, episode):
        """Return, for each turn, whether it led back to an earlier observation, numbers aside."""
        seen = [re.split(r"\d+\n", turn.observation)[-1] for turn in trainer.decode(episode)]
        return np.array([seen[n + 1] in seen[: n + 1] for n in range(len(seen) - 1)] + [False])

    def weighted(self, trainer, episode):
        keys = self.keys
        by_turn = keys.discount ** np.arange(len(episode.rewards))[::-1].astype(float)
        if not episode.success:
            by_turn = -keys.failure_weight * np.ones(len(by_turn))
        if keys.loops:
            looped = self.looped(trainer, episode)
            if episode.success:
                by_turn[looped] = -keys.loop_weight
            elif looped.any() and keys.loop_weight:
                by_turn = -keys.loop_weight * looped
        return episode.with_advantages(np.repeat(by_turn, episode.reply_lengths))

    def some(self, episodes, count):
        chances = None
        if self.keys.recent and episodes:
            chances = np.arange(1, len(episodes) + 1) ** self.keys.recent
            chances /= chances.sum()
        places = self.random.choice(len(episodes), min(count, len(episodes)), replace=False, p=chances)
        return [episodes[place] for place in places]

    def draw(self, trainer):
        keys, size = self.keys, self.run.batch_size
        failures = max(0, round(size * keys.failures))
        batch = self.some(self.successes, size - failures)
        batch += self.some(self.failed[-keys.failure_window :], failures)
        if keys.failures < 0:  # as they came
            batch = self.some(self.successes + self.failed, size)
        if keys.regress:
            rate = len(self.successes) / (len(self.successes) + len(self.failed))
            batch = [one.with_advantages(one.success - rate) for one in batch]
        if keys.critic:
            batch = [self.judged(one, out.values) for one, out in zip(batch, trainer.score(batch), strict=True)]
        if keys.observations:
            batch = list(map(self.with_observations, batch))
        return batch

    def judged(self, episode, values):
        """Weigh each turn by how far the critic's value rose in it."""
        gains = np.append(values[1:], float(episode.success)) - values
        mixed = self.keys.critic * gains + (1 - self.keys.critic) * (episode.success - values)
        targets = np.full(len(episode.logprobs), episode.success, np.float32)
        return replace(episode.with_advantages(np.repeat(mixed, episode.reply_lengths)), value_targets=targets)

    def with_observations(self, episode):
        """Return it with all tokens after the first reply to be predicted too."""
        first = episode.spans[0].start
        is_action = np.arange(len(episode.tokens)) >= first
        weights = np.full(len(episode.tokens), self.keys.observations, np.float32)
        weights[episode.is_action] = episode.advantages
        logprobs = np.zeros(int(is_action.sum()), np.float32)
        rewards = np.zeros(1, np.float32)
        changes = dict(is_action=is_action, logprobs=logprobs, rewards=rewards, advantages=weights[first:])
        return replace(episode, **changes, version=-1, usage=type(episode.usage)())
