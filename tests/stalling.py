"""Environments and methods with which a run learns nothing, warns or exits."""

import logging
import os
import random
import sys

from freshper.envs import Observation, Step
from freshper.methods import Method, OnPolicy
from freshper.testing import CoinToss

ADVICE = "the <b>judge</b> was \x1b[2Jslow\non two lines"
ADVICE_AS_KEPT = "the <b>judge</b> was [2Jslow on two lines"


class Flat(CoinToss):
    def act(self, reply):
        return Step(Observation(""), 0.0, terminated=True)


class ByQuestion(CoinToss):
    """Rewards differ between problems, but never between the replies to one."""

    def act(self, reply):
        return Step(Observation(""), int(self.question) / 100, terminated=True)


class Advising(Flat):
    def act(self, reply):
        logging.getLogger("freshper").warning(ADVICE)
        return super().act(reply)


class Fetching(Advising):
    def prepare(self):
        if "fetch" in sys.argv:
            logging.getLogger("freshper").warning("3 rows were skipped.")
        return {}


class Quitting(CoinToss):
    def act(self, reply):
        give_up()


class Vanishing(CoinToss):
    def act(self, reply):
        os._exit(0)


class Unseeded(CoinToss):
    def start(self, seed, split):
        return Observation(str(random.random()))


def give_up():
    sys.exit()


class Weightless(Method):
    def iterate(self, trainer):
        fresh = trainer.collect()
        trainer.update(fresh, [0.0] * len(fresh))


class WeightlessAtFirst(Method):
    def iterate(self, trainer):
        fresh = trainer.collect()
        trainer.update(fresh, [0.0] * len(fresh))
        trainer.update(fresh)


class Forgetful(Method):
    def iterate(self, trainer):
        trainer.collect()


class Leaving(OnPolicy):
    def iterate(self, trainer):
        raise SystemExit(0)


class Hoarding(OnPolicy):
    seen = []

    def iterate(self, trainer):
        self.seen.append(trainer.iteration)
        super().iterate(trainer)
