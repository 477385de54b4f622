from freshper.preflight.random_models import skeleton as skeleton  # MOVED
from freshper.preflight.random_models import write_model as write_model  # MOVED
