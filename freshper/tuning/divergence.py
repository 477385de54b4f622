"""A trial that diverges has a result: it loses."""

import json
import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from freshper.errors import Diverged
from freshper.io import write_text
from freshper.process import is_first_rank
from freshper.runs.folder import RunFolder
from freshper.tuning.records import SEARCH

log = logging.getLogger(__name__)


@contextmanager
def losing_if_it_diverges(folder: RunFolder) -> Iterator[None]:
    """Any other run still fails, and so does a trial with any other error."""
    try:
        yield
    except Diverged as error:
        if not (folder.path.resolve().parent / SEARCH).exists():
            raise
        if is_first_rank():
            log.warning("This trial diverged, and loses: %s", error)
            shutil.rmtree(folder.checkpoints, ignore_errors=True)
            folder.error_file.unlink(missing_ok=True)
            write_text(folder.result_file, json.dumps({"format": 1, "diverged": str(error)}) + "\n")


def has_diverged(folder: RunFolder) -> bool:
    return folder.is_finished() and "diverged" in json.loads(folder.result_file.read_bytes())
