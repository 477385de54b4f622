from freshper.learner.learner import Objective  # noqa  # MOVED
from freshper.learner.learner import IMITATION  # noqa  # MOVED
