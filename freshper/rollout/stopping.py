from freshper.rollout.sampler import Stopping as Stopping  # MOVED
