from freshper.runs.review import Review as Review  # noqa  # MOVED
from freshper.runs.review import accept as accept  # MOVED
from freshper.runs.review import prepare_to_continue as carry_over  # noqa  # MOVED
from freshper.runs.folder import set_aside as set_aside  # MOVED
