from freshper.devices import to_device  # noqa  # MOVED
from freshper.devices import host_buffer  # noqa  # MOVED
