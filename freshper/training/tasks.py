from freshper.training.problems import evaluation_tasks as evaluation_tasks  # MOVED
from freshper.training.problems import training_tasks as training_tasks  # MOVED
