"""Refuses runs whose parts lack something that they need, and warns of those that may disappoint."""

import logging
from collections.abc import Iterable

from freshper.config.spec import RunSpec
from freshper.errors import UserError
from freshper.plugins import ENVIRONMENTS

log = logging.getLogger(__name__)


def check_needs(specs: Iterable[RunSpec]) -> None:
    messages: list[str] = []
    for spec in specs:
        name, parts = f"{spec.method} on {spec.env}", spec.parts()
        if parts.method.needs_success and not _defines_success(spec):
            raise UserError(
                f"{name}: it replays only successes, but this task is judged by its score and defines none. "
                "Set success_at, or have your environment set Step.success and override defines_success."
            )
        messages += [f"{name}: {warning}" for part in parts for warning in part.warnings()]
    for message in dict.fromkeys(messages):
        log.warning("Warning: %s", message)


def _defines_success(spec: RunSpec) -> bool:
    env = ENVIRONMENTS.load(spec.environment)
    return spec.label.metric == "success" or env.defines_success(env.rules_type.model_validate(spec.rules))
