"""Scores a tuned study's start and final weights with greedy decoding, on its last evaluation's problems.

usage: python benchmarks/greedy.py results/arena docs/greedy.csv

A run's own evaluations sample, so a policy can gain there just by growing surer of what it already knew.
Runs that the file already has are skipped. The start weights stand under the method `start`.
"""

import argparse
from pathlib import Path

import pandas as pd

from freshper.config.resolve import revise
from freshper.config.spec import RunSpec
from freshper.io import write_text
from freshper.runs.folder import RunFolder
from freshper.runs.migrations import read_spec
from freshper.training.standalone import score

KEY = ["env", "method", "iterations", "seed"]


def specs_to_score(study: Path) -> dict[tuple[str, str, int, int], RunSpec]:
    specs = {}
    for result in sorted(study.glob("runs/*/*/*/result.json")):
        run = RunFolder(result.parent)
        spec = revise(read_spec(run.spec_file), {"eval_temperature": 0})
        specs[spec.env, "start", 0, spec.seed] = spec
        trained = revise(spec, {"model": str(run.policy), "warm_start": None})
        specs[spec.env, spec.method, spec.iterations, spec.seed] = trained
    return specs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", type=Path)
    parser.add_argument("file", type=Path)
    arguments = parser.parse_args()

    file = arguments.file
    successes = pd.read_csv(file, index_col=KEY).success.to_dict() if file.exists() else {}
    for key, spec in specs_to_score(arguments.study).items():
        if key not in successes:
            successes[key] = score(spec)["success"]
            table = pd.Series(successes, name="success").rename_axis(KEY).sort_index()
            write_text(file, table.to_csv(float_format="%.5f"))


if __name__ == "__main__":
    main()
