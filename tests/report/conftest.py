import csv
import json
import zlib

import pytest
import yaml
from matplotlib.figure import Figure

from freshper.report import collect, draw


class Study:
    """A study folder, filled the way the workflow and the trainer fill it."""

    def __init__(self, folder):
        self.folder = folder
        self.figures = folder / "figures"

    def add(
        self, method, successes, *, tau=None, seed=0, env="gsm8k", finished=True, label=(), row=(), **spec
    ):
        """Evaluates every second iteration; the score is 10·success − 5. No successes: not started."""
        folder = self.folder / "runs" / env / f"{method}-{tau}{self._variant(spec)}" / f"seed{seed}"
        folder.mkdir(parents=True)
        labels = {"title": env.upper(), "metric": "success", "figure": "text", "default_tau": 100.0}
        identity = {"format": 1, "env": env, "method": method, "tau": tau, "seed": seed}
        shared = {"scale": "mini", "iterations": 4, "age_unit": "updates", "eval_split": "test", "model": "m"}
        spec = identity | shared | {"label": labels | dict(label)} | spec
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
        tau = 100 if method == "freshper" else None
        curve = [0.2, 0.3, final] if final is not None else []
        folder = self.add(method, curve, tau=tau, seed=seed, format=2, swept=swept, **keys | changes)
        if curve:
            rows = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
            for row in rows:
                row |= {"episodes_trained": ratio * row["episodes"], "tokens_trained": ratio * row["tokens"]}
                row |= {"time_total": row["time_total"] + 0.125} | (
                    {"time_evaluate": 0.125} if "eval_score" in row else {}
                )
            (folder / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        if bins:
            names = ("iteration", "age", "draws", "kl", "ess", "clipped")
            bins = [dict(zip(names, values, strict=True)) for values in bins]
            (folder / "staleness.json").write_text(json.dumps({"format": 1, "bins": bins}))
        return folder

    def _variant(self, spec):
        return f"-{zlib.crc32(repr(spec['swept']).encode())}" if spec.get("swept") else ""

    def report(self, *against):
        collect(self.folder)
        return draw(self.folder, self.figures, *against)

    def rows(self, name):
        return list(csv.DictReader(self.text(name).splitlines()))

    def text(self, name):
        return (self.folder / name).read_text(encoding="utf-8")


@pytest.fixture
def study(tmp_path):
    return Study(tmp_path)


@pytest.fixture
def figures(monkeypatch):
    """The figures by name, kept as objects instead of being rendered, which is slow."""
    kept = {}

    def keep(figure, path, **options):
        kept[path.name[1:].rsplit(".", 2)[0]] = figure
        path.touch()

    monkeypatch.setattr(Figure, "savefig", keep)
    return kept
