"""Tries variants of a method on the validation split, and appends a row for each run to a table.

usage: python pilot.py TABLE ENVS FIRST_SEED SEEDS 'NAME key=value ...' ...
"""

import csv
import gc
import importlib
import multiprocessing
import sys
import time
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import pandas as pd

from freshper.config.resolve import parse_assignments, resolve
from freshper.engines.build import start_process
from freshper.policy.source import ModelSource
from freshper.training.checks import prepare_data
from freshper.training.problems import evaluation_tasks
from freshper.training.trainer import Trainer
from freshper.training.warm_start import start_weights

PROBLEMS = 512
SHARED = "method=ideas:Ideas iterations=25 warmup_iterations=2 group_size=1 learning_rate=4e-4"
COLUMNS = ["variant", "keys", "env", "seed", "episodes", "updates", "sampled", "greedy"]


def run(job):
    variant, env, seed = job
    name, *keys = variant.split()
    values = {}
    for assignment in SHARED.split() + keys:
        values |= parse_assignments([assignment])
    method = values.pop("method")
    spec = resolve(env, method, "mini", seed, values | {"warm_start": {"sets": 2}, "equal_episodes": True})
    ranks = start_process(spec)
    source = ModelSource(start_weights(spec, prepare_data(spec)), spec.image_side)
    trainer = Trainer(spec, source, ranks)
    trainer.engines.sync_weights()
    for _ in range(spec.iterations):
        trainer.iterate()
    tasks = evaluation_tasks("validation", PROBLEMS, seed)
    figures = []
    for temperature in (None, 0):
        outcomes = trainer.engines.play([replace(task, temperature=temperature) for task in tasks])
        figures.append(round(fmean(episode.success for episode, _, _ in outcomes), 4))
    return [name, " ".join(keys), env, seed, trainer.counts.episodes, trainer.updates, *figures]


def main():
    table, envs, first, count, *variants = sys.argv[1:]
    for name in ("qwen2.modeling_qwen2", "qwen2_5_vl.modeling_qwen2_5_vl", "auto.tokenization_auto"):
        importlib.import_module(f"transformers.models.{name}")
    importlib.import_module("torch._dynamo")
    gc.freeze()
    seeds = range(int(first), int(first) + int(count))
    if not Path(table).exists():
        Path(table).write_text(",".join(COLUMNS) + "\n")
    with multiprocessing.get_context("fork").Pool(2) as pool:
        jobs = [(variant, env, seed) for variant in variants for env in envs.split(",") for seed in seeds]
        rows, began = [], time.monotonic()
        for row in pool.imap(run, jobs):
            with open(table, "a", newline="") as file:
                csv.writer(file, lineterminator="\n").writerow(row)
            rows.append(row)
            if len(rows) == len(seeds):
                runs = pd.DataFrame(rows, columns=COLUMNS)
                figures = " ".join(f"{runs[n].mean():.3f}±{runs[n].sem():.3f}" for n in ("sampled", "greedy"))
                print(f"{row[2]:9}{figures} {time.monotonic() - began:3.0f}s {row[0]} {row[1]}", flush=True)
                rows, began = [], time.monotonic()


if __name__ == "__main__":
    main()
