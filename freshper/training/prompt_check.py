"""Finds the problems that a model cannot be shown, before the run meets one hours in."""

from pathlib import Path

from freshper.config.spec import RunSpec
from freshper.envs import env_factory
from freshper.envs.base import Split
from freshper.envs.data.cache import cached
from freshper.errors import UserError
from freshper.io import checksum
from freshper.policy.source import ModelSource
from freshper.rollout.chat import Chat
from freshper.runs.model_files import COMPANION_SUFFIXES

_KEYS = {"environment", "rules", "test_sets", "context", "image_side", "chat_template_kwargs", "keep_best"}


def has_rows(spec: RunSpec) -> bool:
    """Whether it has data from a file or the hub. Generated problems have a size that their rules decide."""
    sources = [rules.get("data") for rules in (spec.rules, *spec.test_sets.values())]
    stored = any(data and not (isinstance(data, dict) and "generator" in data) for data in sources)
    return stored and env_factory(spec)().count_problems("train") is not None


def check_prompts(spec: RunSpec, source: ModelSource, fingerprints: dict[str, str]) -> None:
    """The runs of a setting share one pass over its data."""
    if not has_rows(spec):
        return
    reading = [
        checksum(path) for path in sorted(source.folder.iterdir()) if path.suffix in COMPANION_SUFFIXES
    ]

    def look(folder: Path) -> None:
        _check(spec, Chat(source, spec.chat_template_kwargs))
        (folder / "passed").touch()

    cached("prompts", (spec.model_dump(include=_KEYS), fingerprints, reading), look)


def _check(spec: RunSpec, chat: Chat) -> None:
    splits: list[tuple[str | None, Split]] = [(None, "train"), (None, "test")]
    splits += [(None, "validation")] if spec.validates else []
    splits += [(name, "test") for name in spec.test_sets]
    faults = []
    for test_set, split in splits:
        env = env_factory(spec, test_set)()
        for number in range(env.count_problems(split) or 0):
            observation = env.reset(number, split)
            place = getattr(getattr(env, "problem", None), "place", "") or f"{split} problem {number}"
            try:
                length = len(chat.prompt(observation).tokens)
            except ValueError as error:  # how image processors refuse a shape
                faults.append(
                    f"{place}: the model cannot take its picture ({error}). Pad or crop the picture"
                )
            else:
                if length >= spec.context:
                    faults.append(
                        f"{place}: its prompt has {length:,} tokens, and the context holds {spec.context:,}. "
                        "Raise context, or shorten the prompt"
                    )
    if faults:
        others = f" Problems that cannot be shown: {len(faults):,} in all." * (len(faults) > 1)
        raise UserError(f"{faults[0]}, or remove the problem.{others}")
