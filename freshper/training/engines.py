from freshper.engines.distributed import Engines as Engines  # MOVED
