from freshper.runs.folder import RerunCommands as Cures  # noqa  # MOVED
from freshper.runs.folder import JOINING as JOINING  # MOVED
from freshper.runs.folder import REASON as REASON  # MOVED
from freshper.runs.folder import SUPERSEDED as SUPERSEDED  # MOVED
