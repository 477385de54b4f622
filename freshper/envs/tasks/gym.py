"""One of reasoning-gym's generated tasks. A right answer earns 1.

Some of its scorers run the answer as Python, and some give full marks to wrong answers. So a task is offered
only after its source was read, for the one release that `VERSION` names, and only full marks count.

Left out are tasks that run the reply (n_queens, puzzle24, integration, polynomial multiplication), that pay
for wrong answers (coin_flip, complex_arithmetic, number_sorting), that draw other problems in each process
(isomorphic_strings, list_functions, ransom_note), and those that were not checked in full.
"""

import hashlib
import io
import json
import random
import re
from contextlib import redirect_stdout
from dataclasses import fields
from functools import cache, lru_cache
from importlib import metadata
from typing import Any, Self, get_args

from pydantic import Field, JsonValue, TypeAdapter, ValidationError, field_validator, model_validator

from freshper.data.splits import split_of
from freshper.envs.base import Env, Observation, Rules, Split, Step
from freshper.errors import UserError, choose, complaint, unknown
from freshper.grading.compare import explain
from freshper.grading.extraction import last_answer
from freshper.threads import synchronized

VERSION = "0.1.25"
MAX_ANSWER_LENGTH = 20_000
_DATASET_SIZE = 1_000_000
_MAX_DRAWS = 1000
_MAX_FAILURES = 50

# These have one right text. It is compared here, and no reply reaches reasoning-gym.
COMPARED = frozenset(
    """ab aiw arc_1d base_conversion basic_arithmetic bf binary_alternation binary_matrix caesar_cipher
    count_bits count_primes course_schedule dice futoshiki game_of_life_halting gcd gsm_symbolic
    largest_island lcm leg_counting letter_counting letter_jumble mahjong_puzzle manipulate_matrix maze
    mini_sudoku modulo_grid number_filtering number_sequence path_star prime_factorization rotate_matrix
    rotten_oranges simple_equations simple_geometry spell_backward spiral_matrix string_insertion
    string_manipulation string_splitting string_synthesis sudoku syllogism word_sequence_reversal""".split()  # noqa: SIM905
)
# Their scorers read the answer with string methods, regular expressions, json, Decimal or numpy.loadtxt.
SCORED = frozenset(
    """arc_agi bitwise_arithmetic chain_sum circuit_logic color_cube_rotation cryptarithm decimal_arithmetic
    decimal_chain_sum emoji_mystery family_relationships figlet_font graph_color group_anagrams jugs
    knights_knaves needle_haystack palindrome_generation palindrome_partitioning pool_matrix power_function
    products rectangle_count self_reference shortest_path tower_of_hanoi tsumego
    word_sorting zebra_puzzles""".split()  # noqa: SIM905
)
# Only an answer of these characters goes to the scorer.
GUARDED = {
    "countdown": re.compile(r"(?!.*(\*\*|//))[0-9+\-*/() ]{1,200}"),  # it is evaluated: no name, no power
    # These skip whatever they do not know, and so would pay for a hedge.
    "kakurasu": re.compile(r"[01\s]+"),
    "quantum_lock": re.compile(r"[A-Ca-c\s,→>-]+"),
    "sokoban": re.compile(r"[UDLR\s]+"),
    "survo": re.compile(r"[0-9\s]+"),
}
TASKS = COMPARED | SCORED | GUARDED.keys()


class GymRules(Rules):
    max_turns: int = Field(1, ge=1, le=1)
    """A reasoning-gym task takes one reply, so this must be 1."""
    reasoning_gym: str
    """The name of the task, such as `chain_sum`. It needs the extra `reasoning-gym`, and only tasks whose
    scorers are safe and pay for right answers alone are offered."""
    options: dict[str, JsonValue] = {}
    """The fields of the task's configuration class, except `seed` and `size`."""
    system_prompt: str | None = None
    """The system message of every episode. Without one, the chat template's own is used."""

    @field_validator("reasoning_gym")
    @classmethod
    def _check_offered(cls, typed: str) -> str:
        try:
            return choose("task", typed, TASKS)
        except UserError as error:
            raise ValueError(
                f"{error} Tasks whose scorers run a reply as Python, or pay for wrong ones, are not offered. "
                f"Choose from: {', '.join(sorted(TASKS))}"
            ) from None

    @model_validator(mode="after")
    def _check_options(self) -> Self:
        _dataset(self.reasoning_gym, self.options_json)
        return self

    @property
    def options_json(self) -> str:
        """Return the options in a form that caches can take as a key."""
        return json.dumps(self.options, sort_keys=True)


class ReasoningGym(Env[GymRules]):
    rules_type = GymRules
    instructions = "Solve the problem. Put only your final answer in <answer></answer>.\n"

    def start(self, seed: int, split: Split) -> Observation:
        self.entry = _draw_entry(self.rules.reasoning_gym, self.rules.options_json, seed, split)
        system = self.rules.system_prompt or ""
        return Observation(self.entry["question"], system=system, reference=self._reference())

    def act(self, reply: str) -> Step:
        answer = last_answer(reply)
        right = answer is not None and len(answer) <= MAX_ANSWER_LENGTH and self.is_right(answer)
        valid, note = answer is not None, explain(answer, right)
        return Step(Observation(""), float(right), terminated=True, success=right, valid=valid, note=note)

    def is_right(self, answer: str) -> bool:
        task = self.rules.reasoning_gym
        if task in COMPARED:
            return _words_by_line(answer) == _words_by_line(self.entry["answer"])
        is_safe = task in SCORED or GUARDED[task].fullmatch(answer)
        return bool(is_safe and _dataset(task, self.rules.options_json).score_answer(answer, self.entry) >= 1)

    def solve(self) -> str:
        return f"<answer>{self._reference()}</answer>"

    def _reference(self) -> str:
        if self.rules.reasoning_gym == "graph_color":  # It has many right answers, and keeps one apart.
            return json.dumps(self.entry["metadata"]["possible_answer"])
        return str(self.entry["answer"])

    def prepare(self) -> dict[str, str]:
        task, options = self.rules.reasoning_gym, self.rules.options_json
        first_questions = [_draw_entry(task, options, 0, split)["question"] for split in get_args(Split)]
        return {"data": hashlib.sha256(json.dumps([VERSION, first_questions]).encode()).hexdigest()}


def _words_by_line(text: str) -> list[list[str]]:
    return [line.split() for line in text.splitlines() if line.strip()]


@synchronized  # It redirects the output of the whole process.
@lru_cache(maxsize=4096)  # A group's episodes, and every evaluation, ask for the same problems.
def _draw_entry(task: str, options: str, seed: int, split: Split) -> dict[str, Any]:
    """Draw until a question's own hash puts it in the split, since many numbers may give one question."""
    dataset = _dataset(task, options)
    rng = random.Random(f"{split} {seed}")
    failures = 0
    for _ in range(_MAX_DRAWS):
        try:
            with redirect_stdout(io.StringIO()):  # Some generators print their progress.
                entry = dataset[rng.randrange(_DATASET_SIZE)]
        except Exception as error:  # Some give up now and then, each with an error of its own.
            failures += 1
            if failures < _MAX_FAILURES:
                continue
            raise UserError(f"options: {task} cannot make a problem with {options}: {error!r}.") from None
        if split_of(" ".join(entry["question"].lower().split())) == split:
            return entry
    raise UserError(f"options: with {options}, {task} has too few problems for a {split} split. Widen them.")


@cache
def _dataset(task: str, options: str) -> Any:
    try:
        installed = metadata.version("reasoning-gym")
    except metadata.PackageNotFoundError:
        installed = "none"
    if installed != VERSION:
        raise UserError(
            f"reasoning_gym: needs reasoning-gym {VERSION}, and finds {installed}. Install freshper with its "
            "reasoning-gym extra; in a clone, `pip install '.[reasoning-gym]'`."
        )
    from reasoning_gym.factory import DATASETS, create_dataset

    _, config_class = DATASETS[task]
    types: dict[str, Any] = {f.name: f.type for f in fields(config_class) if f.name not in ("seed", "size")}
    values = {}
    for name, value in json.loads(options).items():
        if name not in types:
            raise UserError(f"options: {unknown('option', name, types)}")
        try:
            values[name] = TypeAdapter(types[name]).validate_python(value)
        except ValidationError as error:
            raise UserError(f"options.{name}: {complaint(error.errors()[0])}") from None
    try:
        return create_dataset(task, seed=0, size=_DATASET_SIZE, **values)
    except (AssertionError, ValueError, TypeError) as error:
        raise UserError(f"options: {task} refuses {options}: {error}") from None
