"""The parts that a user can replace, and how a short name or an import path leads to one."""

import inspect
import traceback
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from pkgutil import resolve_name
from typing import Any, Literal

from pydantic import ConfigDict

from freshper.errors import UserError, choose, located
from freshper.own_code import sources
from freshper.schema import Config

_import_once = cache(resolve_name)  # planning a study loads the built-in parts thousands of times


@dataclass
class RunInfo:
    """What every part is told about its run."""

    seed: int = 0
    """For the part's own random numbers. It follows from the run's seed."""
    _iterations: int = 1
    batch_size: int = 1
    group_size: int = 1
    age_unit: Literal["updates", "iterations"] = "updates"
    problem_pool: int | None = None
    """The number of problems that the stream passes over again and again, if it does."""
    length_was_read: bool = False

    @property
    def iterations(self) -> int:
        """The planned length. A run in which a part has read it cannot be extended."""
        self.length_was_read = True
        return self._iterations


class Part:
    """The base of methods, advantage estimators and losses.

    A part declares its keys in `Keys` and reads them from `self.keys`. Whatever it keeps in its
    attributes goes into checkpoints.
    """

    class Keys(Config):
        model_config = ConfigDict(ser_json_inf_nan="constants")

    keys: Any

    def __init__(self, run: RunInfo | None = None, **keys: Any) -> None:
        self.run, self.keys = run or RunInfo(), self.Keys(**keys)

    def setup(self) -> None:
        """Create the part's state. It is called once, before training starts or a checkpoint is loaded."""

    def check(self) -> None:
        """Raise a ValueError if the run cannot work. It is called when the study is planned."""

    def warnings(self) -> list[str]:
        """Return reasons why the run may disappoint its user. They are shown when the study is planned."""
        return []

    def ignored_keys(self) -> set[str]:
        """Return the keys that cannot change this run. A sweep of one of them adds no runs."""
        return set()

    def metrics(self) -> Mapping[str, float]:
        """Return figures for the row of metrics.jsonl. It is called at the end of each iteration."""
        return {}


@dataclass(frozen=True)
class Kind:
    """One sort of class that a spec names. Nothing is imported until it is asked for."""

    key: str
    base: str
    built_in: Mapping[str, str]
    local: dict[str, type] = field(default_factory=dict)
    """Classes that no path leads to, such as one defined inside a test."""

    def name(self, typed: object) -> str:
        """Return the built-in name, whatever its case and hyphens, or the import path once it has loaded."""
        path = str(typed).strip()
        if self.built_in and ":" not in path and "." not in path:
            try:
                return choose(self.key, path, self.built_in)
            except UserError as error:
                raise UserError(f"{error} For your own, write module:Class.") from None
        found = self.load(path)
        return next((name for name in self.built_in if self.load(name) is found), path)

    def name_of_key(self, typed: object) -> str:
        """Return what `name` does, with the spec's key at the start of any error."""
        with located(self.key):
            return self.name(typed)

    def load(self, name: str) -> Any:
        """Return the class that a built-in name or an import path leads to."""
        if name in self.built_in:
            return _import_once(self.built_in[name])
        found: Any = self.local.get(name) or imported(name)
        is_subclass = inspect.isclass(found) and issubclass(found, imported(self.base))
        if not is_subclass:
            raise UserError(f"'{name}' must be a subclass of {self.base.replace(':', '.')}.")
        if inspect.isabstract(found):
            raise UserError(f"'{name}' must define {' and '.join(sorted(found.__abstractmethods__))}.")
        if issubclass(found, Part):
            _check_keys(found, name)
        return found


def _check_keys(part: type[Part], name: str) -> None:
    """Refuse the two mistakes by which a user's class would ignore a value that its spec records."""
    for parent in part.__mro__:
        if issubclass(parent, Part) and not issubclass(part.Keys, parent.Keys):
            raise UserError(f"'{name}' loses its parent's keys. Write `class Keys({parent.__name__}.Keys):`.")
        for key, value in vars(parent).items():
            # A property or a method of that name may compute with the key.
            if key in part.Keys.model_fields and not hasattr(value, "__get__"):
                raise UserError(
                    f"'{name}' sets {key} on the class {parent.__name__}, where it is no key of the run. "
                    f"Move it into `class Keys`, as `{key}: {type(value).__name__} = {value!r}`, and read "
                    f"self.keys.{key}."
                )


ENVIRONMENTS = Kind("environment", "freshper.envs:Env", {})
METHODS = Kind(
    "method",
    "freshper.methods:Method",
    {
        "on_policy": "freshper.methods:OnPolicy",
        "per": "freshper.methods:PER",
        "freshper": "freshper.methods:FreshPER",
        "freshper_is": "freshper.methods:FreshPERWithWeights",
        "epochs": "freshper.methods:Epochs",
        "uniform": "freshper.methods:Uniform",
        "recency": "freshper.methods:Recency",
        "fifo": "freshper.methods:FIFO",
        "rtpg": "freshper.methods:RTPG",
        "freshper_auto": "freshper.methods:FreshPERAuto",
        "batch_per": "freshper.methods:BatchPER",
        "repo": "freshper.methods:RePO",
        "exgrpo": "freshper.methods:ExGRPO",
        "dots": "freshper.methods:DOTS",
        "ssr": "freshper.methods:SSR",
        "spear": "freshper.methods:SPEAR",
        "dapo": "freshper.methods:DAPO",
        "grpo": "freshper.methods:OnPolicyGRPO",
        "raft": "freshper.methods:RAFT",
        "rollout_replay": "freshper.methods:RolloutReplay",
        "freshper_no_decay": "freshper.methods:FreshPERNoDecay",
        "asymre": "freshper.methods:AsymREOnFIFO",
        "vespo": "freshper.methods:VESPOOnFIFO",
    },
)
ESTIMATORS = Kind(
    "backbone",
    "freshper.objectives:AdvantageEstimator",
    {
        "reinforce": "freshper.objectives:ReinforcePlusPlus",
        "grpo": "freshper.objectives:GRPO",
        "ppo": "freshper.objectives:GAE",
        "asymre": "freshper.objectives:AsymRE",
    },
)
LOSSES = Kind(
    "loss",
    "freshper.objectives:Loss",
    {
        "clip": "freshper.objectives:Clip",
        "reinforce": "freshper.objectives:Reinforce",
        "decoupled": "freshper.objectives:Decoupled",
        "masked": "freshper.objectives:Masked",
        "cispo": "freshper.objectives:CISPO",
        "topr": "freshper.objectives:TOPR",
        "gspo": "freshper.objectives:GSPO",
        "vespo": "freshper.objectives:VESPO",
    },
)
PARTS = (METHODS, ESTIMATORS, LOSSES)


def imported(path: str) -> Any:
    """Return the object that an import path such as `package.module:Name` points to."""
    try:
        sources(path)  # so that the text which is recorded is the one that runs
        return resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(
            f"cannot import '{path}': {error}. Write it as package.module:Name, "
            "and install the module or put it in the current folder."
        ) from None
    except Exception as error:  # the module's own code failed
        last = traceback.extract_tb(error.__traceback__)[-1]
        place = "" if isinstance(error, SyntaxError) else f" ({last.filename}, line {last.lineno})"
        raise UserError(f"cannot import '{path}': {type(error).__name__}: {error}{place}. Mend it.") from None


def declared_keys(parts: Iterable[type[Part]]) -> set[str]:
    return {key for part in parts for key in part.Keys.model_fields}


@cache
def built_in_parts() -> tuple[type[Part], ...]:
    return tuple(kind.load(name) for kind in PARTS for name in kind.built_in)


@cache
def built_in_keys() -> frozenset[str]:
    """Return the keys of all built-in parts. Any run may be given them, so one study serves every method."""
    return frozenset(declared_keys(built_in_parts()))


def own_defaults(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the defaults that users' classes among a run's parts give to keys. The method's win."""
    defaults: dict[str, Any] = {}
    for kind in reversed(PARTS):
        name = values.get(kind.key)
        if isinstance(name, str):
            defaults |= _defaults_of_class(kind.load(kind.name(name)))
    return defaults


def _defaults_of_class(part: type[Part]) -> dict[str, Any]:
    """Return the defaults that a user's class gives its keys, without those that it inherits from ours."""
    defaults = {}
    for keys in part.Keys.__mro__:
        if not keys.__module__.startswith(("freshper.", "pydantic.")):
            for key in inspect.get_annotations(keys):
                info = part.Keys.model_fields.get(key)
                if info and not info.is_required():
                    defaults[key] = info.get_default(call_default_factory=True)
    return defaults
