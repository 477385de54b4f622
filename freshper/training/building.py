from freshper.engines.build import build_collector as build_collector  # MOVED
from freshper.engines.build import build_engines as build_engines  # MOVED
from freshper.engines.build import build_learner as build_learner  # MOVED
from freshper.engines.build import start_process as start_process  # MOVED
