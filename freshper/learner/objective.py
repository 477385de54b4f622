from freshper.learner.learner import Objective as Objective  # noqa  # MOVED
from freshper.learner.learner import IMITATION as IMITATION  # MOVED
