from freshper.engines.requirements import INSTALL as INSTALL  # MOVED
from freshper.engines.requirements import check_engines as check_engines  # MOVED
from freshper.training.checks import prepare_data as prepare_data  # MOVED
from freshper.training.train import train as train  # MOVED
