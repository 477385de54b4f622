from freshper.training.outputs import save_samples as save_samples  # MOVED
from freshper.training.outputs import turns as turns  # MOVED
