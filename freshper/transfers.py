from freshper.devices import to_device as to_device  # noqa  # MOVED
from freshper.devices import host_buffer as host_buffer  # noqa  # MOVED
