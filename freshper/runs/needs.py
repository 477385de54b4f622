"""Warns of runs whose parts lack something that they need, before any starts."""

import logging
from collections.abc import Iterable, Iterator

from freshper.config.spec import RunSpec
from freshper.plugins import ENVIRONMENTS

log = logging.getLogger(__name__)


def warn_of_unmet_needs(specs: Iterable[RunSpec]) -> None:
    messages = (f"{spec.method} on {spec.env}: {unmet}" for spec in specs for unmet in _unmet(spec))
    for message in dict.fromkeys(messages):
        log.warning("Warning: %s", message)


def _unmet(spec: RunSpec) -> Iterator[str]:
    parts = spec.parts()
    for part in parts:
        yield from part.warnings()
    if parts.method.needs_success and spec.label.metric != "success":
        env = ENVIRONMENTS.load(spec.environment)
        if not env.defines_success(env.rules_type.model_validate(spec.rules)):
            yield (
                "it replays only successes, but this task is judged by its score and may have none. "
                "Set success_at, or have your environment set Step.success and override defines_success."
            )
