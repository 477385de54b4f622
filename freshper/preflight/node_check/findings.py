from freshper.preflight.check_node import MAX_LOGPROB_ERROR as _MOST_LOGPROB_ERROR  # noqa  # MOVED
from freshper.preflight.check_node import MAX_GRADIENT_ERROR as _MOST_GRADIENT_ERROR  # noqa  # MOVED
