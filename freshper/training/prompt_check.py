"""Finds the problems that a model cannot be shown, before the run meets one hours in."""

import json
import logging
from pathlib import Path
from typing import Any

from freshper.config.spec import RunSpec
from freshper.data.cache import cached
from freshper.data.loading import skipped
from freshper.envs import Env, env_factory
from freshper.envs.base import Split
from freshper.envs.questions import Questions
from freshper.errors import UserError
from freshper.io import checksum
from freshper.policy.source import ModelSource
from freshper.rollout.chat import Chat
from freshper.runs.model_files import COMPANION_SUFFIXES
from freshper.training.problems import EVERY_PROBLEM, Usable

log = logging.getLogger(__name__)
_KEYS = {"environment", "rules", "test_sets", "context", "image_side"}
_KEYS |= {"chat_template", "chat_template_kwargs", "chat_template_date"}


def has_rows(spec: RunSpec) -> bool:
    """Whether it has data from a file or the hub. Generated problems have a size that their rules decide."""
    sources = [rules.get("data") for rules in (spec.rules, *spec.test_sets.values())]
    stored = any(data and not (isinstance(data, dict) and "generator" in data) for data in sources)
    return stored and env_factory(spec)().count_problems("train") is not None


def check_prompts(spec: RunSpec, source: ModelSource, fingerprints: dict[str, str]) -> Usable:
    """Refuse the problems that the model cannot be shown or, with `skip_unusable`, count them."""
    source.check_context(spec.context)
    if _may_skip(spec):
        return usable_problems(spec, source)
    return _sifted(spec, source, fingerprints)


def usable_problems(spec: RunSpec, source: ModelSource) -> Usable:
    """What `check_prompts` leaves of the data, for any process of the run."""
    if not _may_skip(spec):
        return EVERY_PROBLEM
    return _sifted(spec, source, [env_factory(spec, name)().prepare() for name in (None, *spec.test_sets)])


def _may_skip(spec: RunSpec) -> bool:
    return any(rules.get("skip_unusable") for rules in (spec.rules, *spec.test_sets.values()))


def _sifted(spec: RunSpec, source: ModelSource, fingerprints: object) -> Usable:
    if not has_rows(spec):
        return EVERY_PROBLEM
    # Tests come first, since the value of the key that skips their rows skips the others too.
    splits: list[tuple[Split, str | None]] = [("test", name) for name in (None, *spec.test_sets)]
    splits += [("train", None), ("validation", None)] if spec.validates else [("train", None)]
    envs = [env_factory(spec, test_set)() for _, test_set in splits]

    def look(folder: Path) -> None:
        chat = Chat.for_run(spec, source)
        found = [
            _faults(env, split, chat, spec.context) for env, (split, _) in zip(envs, splits, strict=True)
        ]
        (folder / "faults.json").write_text(json.dumps(found))

    files = [checksum(path) for path in sorted(source.folder.iterdir()) if path.suffix in COMPANION_SUFFIXES]
    # The runs of a setting share one pass over its data.
    folder = cached("prompt-faults", (spec.model_dump(include=_KEYS), splits, fingerprints, files), look)
    kept = {}
    for (split, test_set), env, faults in zip(
        splits, envs, json.loads((folder / "faults.json").read_text()), strict=True
    ):
        if not faults:
            continue
        if not isinstance(env, Questions):
            raise UserError(next(iter(faults.values())))
        numbers = [number for number in range(env.count_problems(split)) if str(number) not in faults]
        for note in skipped(list(faults.values()), len(numbers), split, env.rules.skip_unusable):
            log.warning("Warning: %s", f"test_sets.{test_set}: {note}" if test_set else note)
        kept[split, test_set] = numbers
    return Usable(kept)


def _faults(env: Env[Any], split: Split, chat: Chat, context: int) -> dict[int, str]:
    """By the problem's number."""
    faults = {}
    for number in range(env.count_problems(split) or 0):
        observation = env.reset(number, split)
        place = env.problem.place if isinstance(env, Questions) else f"{split} problem {number}"
        try:
            length = len(chat.prompt(observation).tokens)
        except UserError:  # a fault of the model or the setting
            raise
        except ValueError as error:  # how image processors refuse a shape
            faults[number] = f"{place}: the model cannot take its picture ({error}). Pad or crop the picture."
            continue
        if length >= context:
            faults[number] = (
                f"{place}: its prompt has {length:,} tokens, and the context holds {context:,}. "
                "Raise context, or shorten the prompt."
            )
    return faults
