import socket

import pytest
from support import command


@pytest.fixture
def torchrun():
    def run(ranks, *words, **options):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        place = ("--master-addr=127.0.0.1", f"--master-port={port}", f"--nproc-per-node={ranks}")
        return command("torchrun", *place, *words, **options)

    return run
