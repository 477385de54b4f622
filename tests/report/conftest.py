import csv
import json
import math
import zlib

import numpy as np
import pytest
import yaml
from matplotlib.figure import Figure
from PIL import Image

from freshper.analysis.leaderboard import every_arm, leaderboards
from freshper.analysis.study import LoadedStudy
from freshper.config.study import Study as StudyFile
from freshper.report import collect, draw
from freshper.report.drawing import study_tables, write_tables
from freshper.report.figures import plot
from freshper.tuning.searches import planned_runs


class Study:
    """A study folder, filled the way the workflow and the trainer fill it."""

    def __init__(self, folder):
        self.folder = folder
        self.figures = folder / "figures"

    def add(
        self, method, successes, *, tau=None, seed=0, env="gsm8k", finished=True, label=(), row=(), **spec
    ):
        """Evaluates every second iteration; the score is 10·success − 5. No successes: not started."""
        folder = (
            self.folder
            / "runs"
            / env
            / f"{method.replace(':', '-')}-{tau}{self._variant(spec)}"
            / f"seed{seed}"
        )
        folder.mkdir(parents=True)
        labels = {"title": env.upper(), "metric": "success", "figure": "text", "default_tau": 100.0}
        identity = {"format": 1, "env": env, "method": method, "tau": tau, "seed": seed}
        shared = {"scale": "mini", "iterations": 4, "age_unit": "updates", "eval_split": "test", "model": "m"}
        spec = identity | shared | {"label": labels | dict(label), "rules": {"slippery": False}} | spec
        (folder / "spec.yaml").write_text(yaml.safe_dump(spec))
        if successes:
            rows = [
                {"iteration": i, "episodes": 8 * i, "updates": 3 * i, "tokens": 100 * i, "time_total": i / 2}
                for i in range(2 * len(successes) - 1)
            ]
            for evaluated, success in zip(rows[::2], successes, strict=True):
                evaluated |= {"eval_success": success, "eval_score": 10 * success - 5, "eval_valid": 1.0}
                evaluated |= {"eval_episodes": 64, "eval_problems": 30} | dict(row)
            (folder / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
            if finished:
                (folder / "result.json").write_text('{"format": 1}')
        return folder

    def add_swept(self, method, final, *, ratio=1, bins=None, seed=0, **changes):
        """A run of format 2, from 0.2 to `final`. An iteration takes 0.5 s, and an evaluation 0.125 of it."""
        keys = {"backbone": "reinforce", "priority": "reward", "capacity": 5000, "replay_ratio": 3.0}
        keys |= {
            "window": 4,
            "coefficients": "adaptive",
            "rules": {"slippery": changes.pop("slippery", False)},
        }
        swept = changes | ({"rules.slippery": True} if keys["rules"]["slippery"] else {})

        def with_costs(row):
            costs = {f"{name}_trained": ratio * row[name] for name in ("episodes", "tokens")}
            costs |= {"time_total": row["time_total"] + 0.125}
            return costs | ({"time_evaluate": 0.125} if "eval_score" in row else {})

        tau = 100 if method == "freshper" else None
        curve = [0.2, 0.3, final] if final is not None else []
        folder = self.add(method, curve, tau=tau, seed=seed, format=2, swept=swept, **keys | changes)
        if curve:
            self.amend(folder, with_costs)
        if bins:
            names = ("iteration", "age", "draws", "kl", "ess", "clipped")
            bins = [dict(zip(names, values, strict=True)) for values in bins]
            (folder / "staleness.json").write_text(json.dumps({"format": 1, "bins": bins}))
        return folder

    def add_arms(self, finals, **spec):
        """From each method's final successes, a run for each seed."""
        for method, values in finals.items():
            tau = spec.get("tau", 100) if method in ("freshper", "recency") else None
            for seed, final in enumerate(values):
                self.add(method, [0.2, 0.3, float(final)], seed=seed, **spec | {"tau": tau})

    def amend(self, folder, change):
        """Add `change(row)` to each row of a run's metrics."""
        path = folder / "metrics.jsonl"
        rows = [json.loads(line) for line in path.read_text().splitlines()]
        path.write_text("".join(json.dumps(row | change(row)) + "\n" for row in rows))

    def tables(self):
        """Write only the tables, which is quick."""
        study = self.analysis()
        tables = study_tables(study, leaderboards(study, every_arm(study)), [])
        return write_tables(tables, self.folder / "tables", study.is_rehearsal)

    def analysis(self):
        collect(self.folder)
        return LoadedStudy(self.folder)

    def _variant(self, spec):
        return f"-{zlib.crc32(repr(spec['swept']).encode())}" if spec.get("swept") else ""

    def report(self, *against):
        collect(self.folder)
        return draw(self.folder, self.figures, *against)

    def rows(self, name):
        return list(csv.DictReader(self.text(name).splitlines()))

    def text(self, name):
        return (self.folder / name).read_text(encoding="utf-8")


def pretend_to_train(study, gain=lambda spec: 0.0, noise=0.02, skip=lambda spec: False, **keys):
    """Fill the run folders of a real study file under ./results, with curves that rise by 0.1 + `gain`."""
    for folder, spec in planned_runs(StudyFile.load(study, keys)).items():
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "spec.yaml").write_text(spec.to_yaml())
        if not skip(spec):
            _pretend_one_run(folder, spec, 0.1 + gain(spec), noise)


def _pretend_one_run(folder, spec, rise, noise):
    random = np.random.default_rng(zlib.crc32(str(folder.parts[-3:]).encode()))
    updates = {"on_policy": 1, "rtpg": 1, "fifo": spec.part_keys.get("replay_ratio")}.get(spec.method, 3)
    rows, bins = [], []
    for i in range(0, spec.iterations + 1, spec.eval_every):
        success = 0.3 + rise * i / spec.iterations + noise * random.normal() * (i > 0)
        row = {"iteration": i, "episodes": 32 * i, "updates": int(updates * i), "tokens": 500 * i}
        row |= {"episodes_trained": int(32 * updates * i), "tokens_trained": int(500 * updates * i)}
        row |= {"tokens_scored": 0, "episodes_replayed": int(32 * (updates - 1) * i)}
        row |= {"time_total": 0.5 + i * random.uniform(0.9, 1), "time_evaluate": 0.25}
        row |= {"eval_success": success, "eval_score": 10 * success - 1, "eval_valid": random.random()}
        rows.append(row | {"eval_episodes": 256, "eval_problems": 256, "surprisal": 0.5})
        for age in 1.4 * 2 ** np.arange(min(9, (3 * i).bit_length()) * (spec.method != "on_policy")):
            kl = 0.002 * age * random.lognormal(0, 0.1)
            measured = {"kl": kl, "ess": math.exp(-2 * kl), "clipped": random.random()}
            bins.append({"iteration": i, "age": age * random.uniform(0.95, 1.05), "draws": 100} | measured)
    start = {"commit": "c0ffee", "packages": {f"package{n}": "1.0.0" for n in range(140)}}
    documents = {"provenance": {"fingerprints": {"model": spec.env}, "starts": [start]}, "result": {}}
    for name, values in (documents | ({"staleness": {"bins": bins}} if bins else {})).items():
        (folder / f"{name}.json").write_text(json.dumps({"format": 1} | values))
    (folder / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    write_episodes(
        folder, ["Cross the lake.", "<answer>Up</answer>"] * 2, 2 * (spec.label.figure == "vision")
    )


def write_episodes(folder, texts, pictures=0, side=28):
    (folder / "episodes").mkdir(exist_ok=True)
    turns = [{"from": ("environment", "policy")[n % 2], "text": text} for n, text in enumerate(texts)]
    for moment in ("start", "final"):
        names = [f"{moment}-{n}.png" for n in range(pictures)]
        for n, name in enumerate(names):
            Image.new("RGB", (side, side), (40 * n % 256, 90, 160)).save(folder / "episodes" / name)
        episode = {"format": 1, "success": moment == "final", "score": 0.5, "turns": turns, "images": names}
        (folder / f"episodes/{moment}.jsonl").write_text((json.dumps(episode) + "\n") * 8)


@pytest.fixture
def pretend(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return pretend_to_train


@pytest.fixture
def episodes():
    return write_episodes


@pytest.fixture
def study(tmp_path):
    return Study(tmp_path)


@pytest.fixture
def figures(monkeypatch):
    """The figures by name, kept as objects instead of being laid out and rendered, which is slow."""
    kept = {}

    def keep(figure, path, **options):
        kept[path.name[1:].rsplit(".", 2)[0]] = figure
        Image.new("RGB", (1, 1)).save(path, "PNG")

    monkeypatch.setattr(Figure, "savefig", keep)
    monkeypatch.setattr(plot.ConstrainedLayoutEngine, "execute", lambda *_: None)
    return kept
