from freshper.preflight.random_models import MODELS as MODELS  # MOVED
