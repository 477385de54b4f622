"""One of reasoning-gym's generated tasks. A right answer earns 1."""

import hashlib
import io
import json
import random
from contextlib import redirect_stdout
from dataclasses import fields
from functools import cache, lru_cache
from importlib import metadata
from typing import Any, Self, get_args

from pydantic import Field, JsonValue, TypeAdapter, ValidationError, field_validator, model_validator

from freshper.envs.base import Env, Observation, Rules, Split, Step, split_of
from freshper.envs.sharing import one_at_a_time
from freshper.envs.tasks.gym_scoring import TASKS, VERSION, is_right
from freshper.errors import UserError, choose, complaint, unknown
from freshper.grading import last_answer

_ITEMS = 1_000_000
_DRAWS = 1000
_FAILURES = 50


class GymRules(Rules):
    max_turns: int = Field(1, ge=1, le=1)
    reasoning_gym: str
    options: dict[str, JsonValue] = {}
    system_prompt: str | None = None

    @field_validator("reasoning_gym")
    @classmethod
    def _offered(cls, typed: str) -> str:
        try:
            return choose("task", typed, TASKS)
        except UserError as error:
            raise ValueError(
                f"{error} Tasks whose scorers run a reply as Python, or pay for wrong ones, are not offered; "
                "docs/own-task.md lists those that are"
            ) from None

    @model_validator(mode="after")
    def _options_fit(self) -> Self:
        _dataset(*self.key)
        return self

    @property
    def key(self) -> tuple[str, str]:
        return self.reasoning_gym, json.dumps(self.options, sort_keys=True)


class ReasoningGym(Env[GymRules]):
    rules_type = GymRules
    instructions = "Solve the problem. Put only your final answer in <answer></answer>.\n"

    def start(self, seed: int, split: Split) -> Observation:
        self.entry = _entry(*self.rules.key, seed, split)
        return Observation(self.entry["question"], system=self.rules.system_prompt or "")

    def act(self, reply: str) -> Step:
        task, given = self.rules.reasoning_gym, last_answer(reply)
        right = given is not None and is_right(task, _dataset(*self.rules.key), self.entry, given)
        return Step(Observation(""), float(right), terminated=True, success=right, valid=bool(given))

    def solve(self) -> str:
        # graph_color has many right answers, and keeps one apart.
        answer = self.entry["answer"] or json.dumps(self.entry["metadata"]["possible_answer"])
        return f"<answer>{answer}</answer>"

    def prepare(self) -> dict[str, str]:
        firsts = [_entry(*self.rules.key, 0, split)["question"] for split in get_args(Split)]
        return {"data": hashlib.sha256(json.dumps([VERSION, firsts]).encode()).hexdigest()}


@one_at_a_time  # it redirects the output of the whole process
@lru_cache(maxsize=4096)  # a group's episodes, and every evaluation, ask for the same problems
def _entry(task: str, options: str, seed: int, split: Split) -> dict[str, Any]:
    """A question's own hash decides its split, since a task may give one question for many numbers."""
    dataset, rng = _dataset(task, options), random.Random(f"{split} {seed}")
    failures = 0
    for _ in range(_DRAWS):
        try:
            with redirect_stdout(io.StringIO()):  # some print their progress
                entry = dataset[rng.randrange(_ITEMS)]
        except Exception as error:  # Some generators give up now and then, each with an error of its own.
            if (failures := failures + 1) < _FAILURES:
                continue
            raise UserError(f"options: {task} cannot make a problem with {options}: {error!r}.") from None
        if split_of(" ".join(entry["question"].lower().split())) == split:
            return entry
    raise UserError(f"options: with {options}, {task} has too few problems for a {split} split. Widen them.")


@cache
def _dataset(task: str, options: str) -> Any:
    if (installed := _installed()) != VERSION:
        raise UserError(
            f"reasoning_gym: needs reasoning-gym {VERSION}, and finds {installed}. Install freshper with its "
            "reasoning-gym extra; in a clone, `pip install '.[reasoning-gym]'`."
        )
    from reasoning_gym.factory import DATASETS, create_dataset

    kinds = {one.name: one.type for one in fields(DATASETS[task][1]) if one.name not in ("seed", "size")}
    chosen = {name: _option(name, value, kinds) for name, value in json.loads(options).items()}
    try:
        return create_dataset(task, seed=0, size=_ITEMS, **chosen)
    except (AssertionError, ValueError, TypeError) as error:
        raise UserError(f"options: {task} refuses {options}: {error}") from None


def _option(name: str, value: object, kinds: dict[str, Any]) -> object:
    if name not in kinds:
        raise UserError(f"options: {unknown('option', name, kinds)}")
    try:
        return TypeAdapter(kinds[name]).validate_python(value)
    except ValidationError as error:
        raise UserError(f"options.{name}: {complaint(error.errors()[0])}") from None


def _installed() -> str:
    try:
        return metadata.version("reasoning-gym")
    except metadata.PackageNotFoundError:
        return "none"
