from freshper.learner.engine import TorchEngine  # noqa  # MOVED
