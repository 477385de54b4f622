from freshper.rollout.sampler import Stopping  # noqa  # MOVED
