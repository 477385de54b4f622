"""A study file expands to settings × methods × τ × swept values × seeds, or to searches and their runs."""

import logging
import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, product
from pathlib import Path
from typing import Any, Self

from freshper.config.begun import keys_left_off
from freshper.config.parts import part_keys
from freshper.config.resolve import (
    TRAINER_KEYS,
    Values,
    resolve,
    rule_keys,
    scales,
    setting_part_keys,
    settings,
    usual_settings,
)
from freshper.config.run_names import run_path
from freshper.config.searches import TrialSearch, candidates, check_values
from freshper.config.spec import RunSpec, has_tau
from freshper.config.study_file import StudyFile, find_study, read_study
from freshper.config.sweep import by_path, combinations, without_other_rules
from freshper.errors import UserError, unknown
from freshper.io import write_text
from freshper.plugins import METHODS
from freshper.schema import listed, validate
from freshper.swept import value_at, value_text

log = logging.getLogger(__name__)
RESULTS, FIGURES = Path("results"), Path("paper_figures")
DEFAULT_BASELINE, BASELINE_FILE = "on_policy", "baseline.txt"
MOST_RUNS = 100_000
_MAY_BE_BLANK = ("extra", "per_env", "sweep", "jobs", "tune")


@dataclass(frozen=True)
class Study:
    grid: StudyFile
    shared: Values
    """Run keys from the file, which `per_env` may replace."""
    forced: Values
    """Run keys from the command line, which replace both."""
    narrowed: dict[str, list[Any]]
    """Swept keys from the command line, whose values replace those of every sweep."""
    run_keys: set[str]
    """Those of the trainer and of every part that the study names."""
    source: str

    @classmethod
    def load(cls, name_or_file: object, overrides: Mapping[str, Any] | None = None) -> Self:
        path, overrides = find_study(str(name_or_file)), dict(overrides or {})
        stored = read_study(path)
        source = f"{path} with {', '.join(overrides)} from the command line" if overrides else str(path)
        run_keys = (
            TRAINER_KEYS | part_keys(source, stored, overrides) | _keys_named_in_settings(stored | overrides)
        )
        if "methods" in overrides:
            stored.pop("extra", None)
        if "tau" in overrides and isinstance(stored.get("sweep"), dict):
            stored["sweep"].pop("tau", None)
        values = {"name": path.stem} | stored | overrides
        values = {key: value for key, value in values.items() if value or key not in _MAY_BE_BLANK}
        own = StudyFile.model_fields.keys() - (run_keys & {"baseline"})
        grid = validate(
            StudyFile, {key: value for key, value in values.items() if key in own}, source, run_keys
        )
        grid.check_keys(values, run_keys, source)
        grid.check_tune(run_keys, overrides.keys(), source)
        if grid.rehearses:
            read_study(find_study(grid.rehearses))  # or a wrong name would show only after the runs
        if "envs" not in overrides:
            grid.check_mentions(source)
        named = [method for block in (grid, *grid.extra) for method in block.methods]
        if grid.baseline and grid.baseline not in named and "methods" not in overrides:
            raise UserError(f"{source}: baseline: {grid.baseline} is not in methods. Add it there.")
        shared, typed = ({k: v for k, v in layer.items() if k not in own} for layer in (stored, overrides))
        swept = {key for block in (grid, *grid.extra) for key in block.sweep}
        by_key = {
            path: value for key in typed for path, value in by_path({key: typed[key]}, run_keys).items()
        }
        forced = {key: value for key, value in by_key.items() if key not in swept}
        narrowed = {key: listed(value) for key, value in by_key.items() if key in swept}
        return cls(grid, shared, forced, narrowed, run_keys, source)

    @property
    def results(self) -> Path:
        return RESULTS / self.grid.name

    @property
    def figures(self) -> Path:
        return FIGURES / self.grid.name

    @property
    def baselines(self) -> list[str]:
        """The methods that may be the baseline. A report takes the first of them that has runs."""
        if self.grid.baseline:
            return [self.grid.baseline]
        methods = [method for block in (self.grid, *self.grid.extra) for method in block.methods]
        return list(dict.fromkeys([DEFAULT_BASELINE, *methods]))

    def record_baseline(self) -> None:
        if read_baseline(self.results, self.grid.methods) != read_choice(self.baselines, self.grid.methods):
            (self.results / "report.html").unlink(missing_ok=True)
        write_text(self.results / BASELINE_FILE, "\n".join(self.baselines) + "\n")

    def runs(self) -> dict[Path, RunSpec]:
        """Each run's folder and spec. In a tuned study, a search's first trial stands in for its winner."""
        self._check_size()
        if self.grid.tune:
            trials = {folder: spec for search in self.searches for folder, spec in search.trials().items()}
            return trials | {folder: spec for one in self.searches for folder, spec in one.runs(1).items()}
        arms = {run_path(arm): arm for arm in self._arms()}.values()
        self._check_distinct(arms)
        self._warn_of_idle_sweeps(arms)
        specs = (arm.model_copy(update={"seed": seed}) for seed in self.grid.seeds for arm in arms)
        return {self.results / "runs" / run_path(spec): spec for spec in specs}

    @cached_property
    def searches(self) -> list[TrialSearch]:
        if not (tune := self.grid.tune):
            return []
        envs, methods = (dict.fromkeys(names) for names in (self.grid.envs, self.grid.methods))
        check_values(tune, self.grid.methods, partial(self._tuned, self.grid.envs[0]), self.source)
        budgets = [(method, tune.trials) for method in methods]
        budgets += [(method, trials) for method, trials in tune.more_trials.items() if method in methods]
        searches = [self.search(env, method, trials) for env in envs for method, trials in budgets]
        self._check_distinct(search.spec for search in searches)
        return searches

    def search(self, env: str, method: str, trials: int) -> TrialSearch:
        tune = self.grid.tune
        assert tune
        pool = str(self.keys_given(env).get("problem_pool")).strip().lower()
        if pool == "auto" and len(tune.space["group_size"]) > 1:
            raise UserError(
                f"{self.source} ({env}): problem_pool: auto would follow group_size. Give a number."
            )
        found = candidates(tune, method, trials, partial(self._tuned, env, method), f"{self.source} ({env})")
        return TrialSearch(self.results, found, tune.seeds, self.grid.seeds, is_larger=trials > tune.trials)

    def keys_given(self, env: str) -> Values:
        """The run keys that the study gives every arm of a setting."""
        layers = (self.shared, self.grid.per_env.get(env, {}), self.forced)
        tau = {"tau": self.grid.tau[0]} if self.grid.tau else {}
        return {key: value for layer in layers for key, value in by_path(layer, self.run_keys).items()} | tau

    def _tuned(self, env: str, method: str, values: Values) -> RunSpec:
        return self._spec(env, method, self.grid.tau[0] if self.grid.tau else None, values)

    def redo(self, stored: RunSpec) -> RunSpec:
        """The spec that this study gives a run of the same setting, method, τ, swept values and seed."""
        arm = self._arm(stored.env, stored.method, stored.tau, stored.swept)
        return arm.model_copy(update={"seed": stored.seed})

    def _check_size(self) -> None:
        """Before anything is expanded, so some of these may yet turn out to be one run."""
        count = 0
        for block in (self.grid, *self.grid.extra):
            taus, sweep = (
                len(block.tau or self.grid.tau or [None]),
                self.grid.sweep | block.sweep | self.narrowed,
            )
            arms = sum(taus if has_tau(method) else 1 for method in block.methods) * math.prod(
                map(len, sweep.values())
            )
            count += len(self.grid.seeds) * len(set(block.envs) & set(self.grid.envs)) * arms
        if tune := self.grid.tune:
            trials = sum(tune.more_trials.get(method, tune.trials) for method in self.grid.methods)
            count += len(self.grid.envs) * trials * len(tune.seeds)
        if count > MOST_RUNS:
            raise UserError(
                f"{self.source}: settings × methods × τ × swept values × seeds make {count:,} runs, over the "
                f"limit of {MOST_RUNS:,}. Sweep fewer values, or split the study."
            )

    def _arms(self) -> Iterator[RunSpec]:
        for block in (self.grid, *self.grid.extra):
            sweep = self.grid.sweep | block.sweep | self.narrowed
            for env in (env for env in block.envs if env in self.grid.envs):
                own_sweep = without_other_rules(sweep, rule_keys(env, self.grid.scale))
                for method, values in product(
                    block.methods, combinations(own_sweep, self.run_keys, self.source)
                ):
                    taus = (block.tau or self.grid.tau) if has_tau(method) else None
                    for tau in [*taus] if taus else [None]:
                        yield self._arm(env, method, tau, values)

    def _arm(self, env: str, method: str, tau: float | None, values: Values) -> RunSpec:
        """Only values that change the run stay in `swept`. So a run has one name, whatever asks for it."""
        spec = self._spec(env, method, tau, values)
        for key in sorted(values):
            fewer = {other: value for other, value in values.items() if other != key}
            try:
                plainer = self._spec(env, method, tau, fewer)
            except UserError:  # the run needs this value, as priority=td needs backbone=ppo
                continue
            if plainer.keys_read() == spec.keys_read():
                spec, values = plainer, fewer
        resolved = spec.model_dump()
        return spec.model_copy(update={"swept": {key: value_at(resolved, key) for key in sorted(values)}})

    def _spec(self, env: str, method: str, tau: float | None, swept: Values) -> RunSpec:
        layers = [self._left_off[env], self.shared, self.grid.per_env.get(env, {}), self.forced]
        layers += [{"tau": tau}] if tau else []
        layers += [{"label.rehearsal": True}] if self.grid.rehearses else []
        source, scale, others = f"{self.source} ({env})", self.grid.scale, self.run_keys - TRAINER_KEYS
        if entered := {key.split(".")[1] for key in swept if key.count(".") > 1 and key.startswith("rules.")}:
            rules = resolve(env, "on_policy", scale, 0, layers, source, others).rules
            swept = {"rules": {name: rules[name] for name in entered}} | swept  # data.train keeps data.test
        return resolve(env, method, scale, 0, [*layers, swept], source, others)

    @cached_property
    def _left_off(self) -> dict[str, Values]:
        runs = self.results / "runs"
        return {
            env: keys_left_off(chain(runs.glob(f"{env}/*/*"), runs.glob(f"{env}-*/*/*")))
            for env in self.grid.envs
        }

    def _warn_of_idle_sweeps(self, arms: Collection[RunSpec]) -> None:
        for key in self.grid.sweep:
            if not any(key.partition(".")[0] in arm.keys_read() for arm in arms):
                log.warning("Warning: %s sweeps %s, which none of its methods reads.", self.source, key)

    def _check_distinct(self, arms: Iterable[RunSpec]) -> None:
        first: dict[object, str] = {}
        for arm in arms:
            run = _algorithm(METHODS.load(arm.method)), value_text(arm.keys_read())
            if first.setdefault(run, arm.method) != arm.method:
                raise UserError(
                    f"{self.source}: these keys make {first[run]} and {arm.method} the same method. "
                    "Drop the key that removes their difference, or one of the two."
                )


def _algorithm(method: type) -> type:
    """A subclass that only renames a method, or changes its defaults, runs its parent's."""
    cosmetic = {"Keys", "keys", "defaults", "title", "colour", "marker", "_abc_impl"}
    return next(
        kind
        for kind in method.__mro__
        if any(name not in cosmetic and "__" not in name for name in vars(kind))
    )


def _keys_named_in_settings(values: Values) -> set[str]:
    """A setting's own loss or backbone may have keys too."""
    typed = {str(name).lower() for name in listed(values.get("envs", "all"))}
    scale = next((name for name in scales() if name == values.get("scale")), "mini")
    named = usual_settings().keys() if "all" in typed else settings().keys() & typed
    return set().union(*(setting_part_keys(env, scale) for env in named))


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


def read_baseline(results: Path, methods: Sequence[str]) -> str:
    """Return the method that a study's other methods are compared with, given those that it has runs of."""
    path = results / BASELINE_FILE
    recorded = path.read_text(encoding="utf-8", errors="replace").split() if path.exists() else []
    return read_choice(recorded or [DEFAULT_BASELINE, *methods], methods)


def read_choice(candidates: Sequence[str], methods: Sequence[str]) -> str:
    return next((method for method in candidates if method in methods), candidates[0])
