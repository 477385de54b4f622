"""A study file expands to settings × methods × τ × seeds."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt, StringConstraints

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
    return list(range(int(typed))) if str(typed).strip().isdigit() else listed(typed)


def _setting_list(typed: list[str]) -> list[str]:
    every = [name.lower() for name in typed] == ["all"]
    return list(settings()) if every else [choose("setting", name, settings()) for name in typed]


def _free_name(name: str) -> str:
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
    name: Annotated[str, StringConstraints(pattern=r"^[^\W_][\w .+-]*$"), AfterValidator(_free_name)]
    scale: Annotated[str, AfterValidator(lambda typed: choose("scale", typed, scales()))] = "mini"
    envs: Envs = Field(["all"], validate_default=True)
    methods: Methods = ["on_policy", "per", "freshper"]
    tau: Taus | None = None
    seeds: Annotated[list[NonNegativeInt], Some, BeforeValidator(_seed_list)] = [0]
    extra: Annotated[list[Extra], BeforeValidator(listed)] = []
    per_env: dict[
        Annotated[str, AfterValidator(lambda t: choose("setting", t, settings()))], dict[str, Any]
    ] = {}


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
        if "methods" in overrides:
            stored.pop("extra", None)
        values = {"name": path.stem} | stored | overrides
        own = Grid.model_fields.keys()
        grid = validate(Grid, {key: value for key, value in values.items() if key in own}, source)
        known = own | RUN_KEYS | {key for env in grid.envs for key in rule_keys(env, grid.scale)}
        for key in values:
            if key.split(".")[0] not in known:
                raise UserError(f"{source}: {unknown('key', key, known)}")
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
        arms = dict.fromkeys(self._arms())
        specs = (self.spec(env, method, tau, seed) for seed in self.grid.seeds for env, method, tau in arms)
        return {
            self.results / "runs" / spec.env / _arm_name(spec) / f"seed{spec.seed}": spec for spec in specs
        }

    def spec(self, env: str, method: str, tau: float | None, seed: int) -> RunSpec:
        keys = self.shared | self.grid.per_env.get(env, {}) | self.forced | ({"tau": tau} if tau else {})
        return resolve(env, method, self.grid.scale, seed, keys, f"{self.source} ({env})")

    def _arms(self) -> Iterator[tuple[str, str, float | None]]:
        blocks: list[Grid | Extra] = [self.grid, *self.grid.extra]
        for block in blocks:
            for env, method in product(block.envs, block.methods):
                if env in self.grid.envs:
                    taus = (block.tau or self.grid.tau) if METHODS[method].decays else None
                    yield from ((env, method, tau) for tau in taus or [None])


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
