"""The keys of a study file."""

import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt, ValidationInfo, model_validator

from freshper.config import project, yaml_files
from freshper.config.resolve import BLOCKS, rule_keys, scales, settings, usual_settings
from freshper.config.sweep import Sweep, by_path
from freshper.config.tune import MORE_TRIALS, Tune
from freshper.errors import UserError, choose, unknown
from freshper.plugins import METHODS
from freshper.schema import Config, Tau, listed
from freshper.swept import short_key

MOST_SEEDS = 1000
# How far an heir's block is merged into the one that it inherits. Any other value is replaced whole.
_DEPTHS = dict.fromkeys(BLOCKS, 1) | {"per_env": 2, "jobs": 2, "tune": 2}


def _seed_list(typed: Any) -> list[Any]:
    """One number is a count of seeds; a list names them."""
    if isinstance(typed, bool) or (isinstance(typed, int) and typed < 1):
        raise ValueError("give a count of 1 or more, or a list such as [0, 7]")
    count = str(typed).strip().removesuffix(".0")
    if count.isdigit() and int(count) > MOST_SEEDS:
        raise ValueError(
            f"one number is a count, of at most {MOST_SEEDS:,}. For that one seed, write [{count}]"
        )
    return list(range(int(count))) if count.isdigit() else listed(typed)


def _setting_list(typed: list[str]) -> list[str]:
    every = [name.lower() for name in typed] == ["all"]
    return list(usual_settings()) if every else [choose("setting", name, settings()) for name in typed]


def _free_name(typed: object) -> str:
    name = str(typed)
    if not re.fullmatch(r"[^\W_][\w .+-]*", name):
        raise ValueError(f"'{name}' cannot name a folder. Set name to letters, digits, spaces and . + - _")
    if name == "published":
        raise ValueError("results/published holds the committed results; choose another name")
    return name


Some = Field(min_length=1)
Envs = Annotated[list[str], Some, BeforeValidator(listed), AfterValidator(_setting_list)]
SettingName = Annotated[str, AfterValidator(lambda typed: choose("setting", typed, settings()))]
SettingOrAll = Annotated[str, AfterValidator(lambda typed: choose("setting", typed, [*settings(), "all"]))]
MethodName = Annotated[str, AfterValidator(lambda typed: METHODS.name(typed))]
Methods = Annotated[list[MethodName], Some, BeforeValidator(listed)]
Taus = Annotated[list[Tau], Some, BeforeValidator(listed)]


class ArmBlock(Config):
    """Settings × methods × τ × swept values."""

    envs: Envs
    methods: Methods
    tau: Taus | None = None
    sweep: Sweep = {}

    @model_validator(mode="before")
    @classmethod
    def _tau_out_of_the_sweep(cls, values: Any) -> Any:
        if (
            isinstance(values, Mapping)
            and isinstance(sweep := values.get("sweep"), Mapping)
            and "tau" in sweep
        ):
            if "tau" in values:
                raise ValueError("tau is given both in the sweep and beside it. Keep one.")
            return {**values, "tau": sweep["tau"], "sweep": {k: v for k, v in sweep.items() if k != "tau"}}
        return values


def _run_keys_into_the_sweep(block: Any, info: ValidationInfo) -> Any:
    """A run key in an extra block is a sweep of one value."""
    if not isinstance(block, Mapping) or not isinstance(sweep := block.get("sweep") or {}, Mapping):
        return block
    own = {key: value for key, value in block.items() if key in ArmBlock.model_fields}
    fixed = by_path({key: value for key, value in block.items() if key not in own}, info.context or ())
    for key in fixed.keys() & by_path(sweep, info.context or ()).keys():
        raise ValueError(f"{key} is given both in the sweep and beside it. Keep one.")
    return own | {"sweep": {**sweep} | {key: [value] for key, value in fixed.items()}}


Extra = Annotated[ArmBlock, BeforeValidator(_run_keys_into_the_sweep)]


class StudyFile(ArmBlock):
    name: Annotated[str, BeforeValidator(_free_name)]
    scale: Annotated[str, AfterValidator(lambda typed: choose("scale", typed, scales()))] = "mini"
    envs: Envs = Field(["all"], validate_default=True)
    methods: Methods = ["on_policy", "per", "freshper"]
    seeds: Annotated[list[NonNegativeInt], Some, BeforeValidator(_seed_list)] = [0]
    baseline: MethodName | None = None
    extra: Annotated[list[Extra], BeforeValidator(listed)] = []
    per_env: dict[SettingName, dict[str, Any]] = {}
    jobs: dict[SettingOrAll, dict[str, Any]] = {}
    """Job sizes, which replace the cluster's."""
    tune: Tune | None = None
    reuse_tuning: bool = False
    """Take over the choices that are published under the study's name, in place of running their trials."""
    extends: str | None = None
    rehearses: str | None = None
    """The study whose cost this one measures."""

    def check_keys(self, keys: Iterable[str], run_keys: set[str], source: str) -> None:
        """Each of the study's keys, and each swept key, must mean something to one of its settings."""
        self._check_known(keys, self.envs, source, run_keys | StudyFile.model_fields.keys())
        self._check_known(map(short_key, self.sweep), self.envs, f"{source}: sweep", run_keys)
        for number, block in enumerate(self.extra):
            self._check_known(map(short_key, block.sweep), block.envs, f"{source}: extra.{number}", run_keys)

    def check_tune(self, run_keys: set[str], typed: Collection[str], source: str) -> None:
        """`typed` holds the keys of the command line."""
        if not (tune := self.tune):
            if self.reuse_tuning:
                raise UserError(f"{source}: reuse_tuning needs a tune block. Add one, or drop the key.")
            return
        tune.check_keys(run_keys, source)
        if both := sorted(set(tune.seeds) & set(self.seeds)):
            raise UserError(
                f"{source}: tune.seeds: seed {both[0]} is also reported, and a winner looks too good on the "
                "seed that chose it. Give other tuning seeds."
            )
        if self.sweep or self.extra or len(self.tau or ()) > 1:
            raise UserError(
                f"{source}: a tuned study has one arm for each method, so it takes no sweep, extra or list "
                "of tau. Move those values into tune, or into another study."
            )
        if MORE_TRIALS in run_keys:
            raise UserError(f"{source}: in a tuned study, no key may be called {MORE_TRIALS}. Rename yours.")
        for key in sorted(set(typed) & {key for method in self.methods for key in tune.keys_of(method)}):
            raise UserError(f"{source}: {key} is tuned. Drop it from the command line, or edit tune.")
        for method in [] if "methods" in typed else [*tune.per_method, *tune.more_trials]:
            if method not in self.methods:
                raise UserError(f"{source}: tune names {method}, which is not in methods. Add it there.")

    def _check_known(self, keys: Iterable[str], envs: list[str], place: str, also: set[str]) -> None:
        known = {*also, *(key for env in envs for key in rule_keys(env, self.scale))}
        for key in keys:
            if key.split(".")[0] not in known:
                raise UserError(f"{place}: {unknown('key', key, known)}")

    def check_mentions(self, source: str) -> None:
        """Refuse what would otherwise be ignored."""
        for env in [*self.per_env, *(env for block in self.extra for env in block.envs)]:
            if env not in self.envs:
                raise UserError(f"{source}: {env} has keys or extra arms, but is not in envs. Add it there.")
            if self.tau and "tau" in self.per_env.get(env, {}):
                raise UserError(f"{source}: per_env.{env}.tau: the study has a tau already. Use extra.")


def find_study(typed: str, beside: Path = Path()) -> Path:
    """By its name, or by its path from the folder `beside`."""
    path = beside / Path(typed).expanduser()
    if path.is_file() or path.suffix in (".yaml", ".yml") or len(Path(typed).parts) > 1:
        return path
    studies = project.yaml_files("workflow/studies")
    return studies[choose("study", typed, studies)]


def read_study(path: Path, heirs: tuple[Path, ...] = ()) -> dict[str, Any]:
    """The file's keys, on top of those of the study that it `extends`."""
    if path.resolve() in heirs:
        raise UserError(f"{path} extends itself, directly or through another study. Remove one `extends`.")
    own = yaml_files.read_mapping(path)
    if not own.get("extends"):
        return own
    try:
        inherited = read_study(find_study(str(own["extends"]), path.parent), (*heirs, path.resolve()))
    except UserError as error:
        raise UserError(f"{path}: extends: {error}") from None
    inherited.pop("name", None)
    return inherited | {key: _laid_over(inherited.get(key), own[key], _DEPTHS.get(key, 0)) for key in own}


def _laid_over(old: Any, new: Any, depth: int) -> Any:
    if not (depth and isinstance(old, dict) and isinstance(new, dict)):
        return new
    return old | {key: _laid_over(old.get(key), value, depth - 1) for key, value in new.items()}
