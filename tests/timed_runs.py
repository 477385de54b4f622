"""Runs whose clocks are given, for the report on asynchronous training."""

import json


def add_timed(study, method, final, *, seconds, samplers=0, ranks=1, ratio=1, busy=0, waiting=0, seed=0):
    """Four iterations of `seconds` each, in which success rises evenly from 0.2."""
    keys = {"samplers": samplers, "lag": min(samplers, 1), "replay_ratio": ratio}
    curve = [0.2, (0.2 + final) / 2, final]
    folder = study.add(method, curve, seed=seed, format=3, swept=keys if samplers else {}, **keys)
    waits = {"time_sampler_busy": busy, "time_sampler_idle": seconds - busy, "time_learner_idle": waiting}

    def timed(row):
        n = row["iteration"]
        counts = {"updates": ratio * n, "episodes_trained": 8 * ratio * n}
        return counts | {"time_total": seconds * n, "time_evaluate": 0} | (waits if samplers and n else {})

    study.amend(folder, timed)
    start = {"commit": "c0ffee", "hardware": {"ranks": ranks}}
    (folder / "provenance.json").write_text(json.dumps({"format": 1, "fingerprints": {}, "starts": [start]}))
