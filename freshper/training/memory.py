from freshper.engines.memory import MemoryPlan as MemoryPlan  # noqa  # MOVED
from freshper.engines.memory import fit as fit  # MOVED
from freshper.engines.memory import learner_bytes as learner_bytes  # MOVED
from freshper.engines.memory import bytes_per_token as bytes_per_token  # MOVED
