from typing import Any  # MOVED: the whole file goes once cli/jobs.py calls data_fingerprints.fetch_data

from freshper.runs.data_fingerprints import fetch_data  # MOVED


def stamp(spec: Any) -> Any: ...  # MOVED
def note(spec: Any, fingerprints: Any, stamp: Any) -> None:  # MOVED
    fetch_data(spec, lambda _: fingerprints)  # MOVED


from freshper.runs.data_fingerprints import may_have_changed as may_have_changed  # noqa  # MOVED
