import socket

import pytest
from support import command


class Torchrun:
    def place(self, ranks):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        return "--master-addr=127.0.0.1", f"--master-port={port}", f"--nproc-per-node={ranks}"

    def __call__(self, ranks, *words, **options):
        return command("torchrun", *self.place(ranks), *words, **options)


@pytest.fixture
def torchrun():
    return Torchrun()
