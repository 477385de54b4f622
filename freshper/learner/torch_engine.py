from freshper.learner.engine import TorchEngine as TorchEngine  # MOVED
