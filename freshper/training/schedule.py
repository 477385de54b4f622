from freshper.training.trainer import learning_rate as learning_rate  # MOVED
