"""A study file expands to settings × methods × τ × seeds."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt

from freshper.config import project, yaml_files
from freshper.config.methods import METHODS
from freshper.config.resolve import RUN_KEYS, resolve, rule_keys, scales, settings
from freshper.config.schema import Config, listed, validate
from freshper.config.spec import RunSpec, Tau
from freshper.errors import UserError, choose, unknown

RESULTS, FIGURES = Path("results"), Path("paper_figures")


def _seed_list(typed: Any) -> list[Any]:
    """One number is a count of seeds; a list names them."""
    if isinstance(typed, bool) or (isinstance(typed, int) and typed < 1):
        raise ValueError("give a count of 1 or more, or a list such as [0, 7]")
    count = str(typed).strip().removesuffix(".0")
    return list(range(int(count))) if count.isdigit() else listed(typed)


def _setting_list(typed: list[str]) -> list[str]:
    every = [name.lower() for name in typed] == ["all"]
    return list(settings()) if every else [choose("setting", name, settings()) for name in typed]


def _free_name(typed: object) -> str:
    name = str(typed)
    if not re.fullmatch(r"[^\W_][\w .+-]*", name):
        raise ValueError(f"'{name}' cannot name a folder. Set name to letters, digits, spaces and . + - _")
    if name == "published":
        raise ValueError("results/published holds the committed results; choose another name")
    return name


Some = Field(min_length=1)
Envs = Annotated[list[str], Some, BeforeValidator(listed), AfterValidator(_setting_list)]
MethodName = Annotated[str, AfterValidator(lambda typed: choose("method", typed, METHODS))]
Methods = Annotated[list[MethodName], Some, BeforeValidator(listed)]
Taus = Annotated[list[Tau], Some, BeforeValidator(listed)]


class Extra(Config):
    """More arms for some of the settings."""

    envs: Envs
    methods: Methods
    tau: Taus | None = None


class Grid(Config):
    name: Annotated[str, BeforeValidator(_free_name)]
    scale: Annotated[str, AfterValidator(lambda typed: choose("scale", typed, scales()))] = "mini"
    envs: Envs = Field(["all"], validate_default=True)
    methods: Methods = ["on_policy", "per", "freshper"]
    tau: Taus | None = None
    seeds: Annotated[list[NonNegativeInt], Some, BeforeValidator(_seed_list)] = [0]
    extra: Annotated[list[Extra], BeforeValidator(listed)] = []
    per_env: dict[
        Annotated[str, AfterValidator(lambda t: choose("setting", t, settings()))], dict[str, Any]
    ] = {}

    def check_mentions(self, source: str) -> None:
        """Refuse what would otherwise be ignored."""
        for env in [*self.per_env, *(env for block in self.extra for env in block.envs)]:
            if env not in self.envs:
                raise UserError(f"{source}: {env} has keys or extra arms, but is not in envs. Add it there.")
            if self.tau and "tau" in self.per_env.get(env, {}):
                raise UserError(f"{source}: per_env.{env}.tau: the study has a tau already. Use extra.")


@dataclass(frozen=True)
class Study:
    grid: Grid
    shared: dict[str, Any]
    """Run keys from the file, which `per_env` may replace."""
    forced: dict[str, Any]
    """Run keys from the command line, which nothing replaces."""
    source: str

    @classmethod
    def load(cls, name_or_file: object, overrides: Mapping[str, Any] | None = None) -> Self:
        path, overrides = _find(str(name_or_file)), dict(overrides or {})
        stored = yaml_files.read_mapping(path)
        source = f"{path} with {', '.join(overrides)} from the command line" if overrides else str(path)
        stored = {key: value for key, value in stored.items() if value or key not in ("extra", "per_env")}
        if "methods" in overrides:
            stored.pop("extra", None)
        values = {"name": path.stem} | stored | overrides
        own = Grid.model_fields.keys()
        grid = validate(Grid, {key: value for key, value in values.items() if key in own}, source)
        known = own | RUN_KEYS | {key for env in grid.envs for key in rule_keys(env, grid.scale)}
        for key in values:
            if key.split(".")[0] not in known:
                raise UserError(f"{source}: {unknown('key', key, known)}")
        if "envs" not in overrides:
            grid.check_mentions(source)
        shared, forced = ({k: v for k, v in layer.items() if k not in own} for layer in (stored, overrides))
        return cls(grid, shared, forced, source)

    @property
    def results(self) -> Path:
        return RESULTS / self.grid.name

    @property
    def figures(self) -> Path:
        return FIGURES / self.grid.name

    def runs(self) -> dict[Path, RunSpec]:
        """Each run's folder and spec."""
        arms = [self._spec(env, method, tau) for env, method, tau in dict.fromkeys(self._arms())]
        self._check_distinct(arms)
        specs = (arm.model_copy(update={"seed": seed}) for seed in self.grid.seeds for arm in arms)
        return {
            self.results / "runs" / spec.env / _arm_name(spec) / f"seed{spec.seed}": spec for spec in specs
        }

    def redo(self, stored: RunSpec) -> RunSpec:
        """The spec that this study gives a run of the same setting, method, τ and seed."""
        return self._spec(stored.env, stored.method, stored.tau).model_copy(update={"seed": stored.seed})

    def _spec(self, env: str, method: str, tau: float | None) -> RunSpec:
        layers = [self.shared, self.grid.per_env.get(env, {}), self.forced, {"tau": tau} if tau else {}]
        return resolve(env, method, self.grid.scale, overrides=layers, source=f"{self.source} ({env})")

    def _check_distinct(self, arms: list[RunSpec]) -> None:
        first: dict[object, str] = {}
        for arm in arms:
            scheme = arm.env, arm.scheme.reuse, arm.tau, arm.priority, arm.importance_weights
            if first.setdefault(scheme, arm.method) != arm.method:
                raise UserError(
                    f"{self.source}: priority or importance_weights makes {first[scheme]} and {arm.method} "
                    "the same method. Drop the key, or one of the two."
                )

    def _arms(self) -> Iterator[tuple[str, str, float | None]]:
        blocks: list[Grid | Extra] = [self.grid, *self.grid.extra]
        for block in blocks:
            for env, method in product(block.envs, block.methods):
                if env in self.grid.envs:
                    if METHODS[method].decays and (taus := block.tau or self.grid.tau):
                        yield from ((env, method, tau) for tau in taus)
                    else:
                        yield env, method, None


def _arm_name(spec: RunSpec) -> str:
    return spec.method if spec.tau is None else f"{spec.method}-tau{spec.tau:.12g}"


def _find(typed: str) -> Path:
    path = Path(typed).expanduser()
    if path.is_file() or path.suffix in (".yaml", ".yml") or len(path.parts) > 1:
        return path
    studies = project.yaml_files("workflow/studies")
    return studies[choose("study", typed, studies)]


def results_folder(typed: str) -> Path:
    """Where the results of a study are, given that folder, the study's name or its file."""
    path = Path(typed).expanduser()
    if path.is_file():
        return Study.load(path).results
    for folder in (RESULTS / typed, path):
        if folder.is_dir():
            return folder
    stored = [folder.parent.name for folder in RESULTS.glob("*/runs")]
    raise UserError(f"{RESULTS}: {unknown('study', typed, stored)} Run it first, or give its folder.")
