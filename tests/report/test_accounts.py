import json

import pytest

from freshper.errors import UserError
from freshper.report import collect

pytestmark = pytest.mark.usefixtures("figures")


def add(study, method, *, seed=0, played=8, replayed=0, scored=0):
    totals = {"episodes": played, "episodes_replayed": replayed, "tokens_scored": scored}
    folder = study.add_swept(method, 0.5, ratio=2, seed=seed)
    study.amend(folder, lambda row: {name: row["iteration"] * each for name, each in totals.items()})


def test_accounts_show_who_replayed_and_what_it_cost(study, figures):
    for seed in (0, 1):
        add(study, "on_policy", seed=seed)
        add(study, "per", seed=seed, replayed=16, scored=300 + 600 * seed)
        add(study, "uniform", seed=seed, replayed=10 * seed)
    assert "unequal" not in study.report("total_compute")
    table = study.text("tables/accounts.md")
    assert "| On-policy | 2 | 32 | never | 400 | 800 | 0 | 2,920 |" in table  # 5.3 × 400 + 800
    assert "| PER | 2 | 32 | 64 | 400 | 800 | 2,400 | 3,720 |" in table
    assert "| Uniform | 2 | 32 | 20 (only 1 of 2 runs) |" in table
    [axes] = figures["text"].axes
    assert list(axes.lines[1].get_xdata()) == pytest.approx([0, 1860, 3720])
    assert "It counts sampled tokens" in " ".join(figures["text"].texts[0].get_text().split())


def test_older_runs_have_no_such_totals_and_are_not_said_to_have_never_replayed(study):
    study.add_swept("per", 0.5)
    add(study, "on_policy")
    study.report()
    assert "| PER | 1 | 32 | – | 400 | 400 | – | – |" in study.text("tables/accounts.md")
    with pytest.raises(UserError, match=r"PER has runs .* did not record tokens_scored"):
        study.report("total_compute")


def test_tables_say_when_arms_played_unequal_episodes(study):
    for method, played in {"on_policy": 100, "per": 102, "uniform": 980, "recency": 50}.items():
        add(study, method, played=played)
    note = "against 400 episodes, Uniform 9.8×, Recency 0.5×."
    assert note in " ".join(study.report().split()) and note in study.text("tables/peaks.md")


def test_iterations_that_a_method_sat_out_leave_the_surprisal_of_the_others(study):
    folder = study.add("per", [0.1, 0.2, 0.3])
    study.amend(folder, lambda row: {"surprisal": 0.5} if row["iteration"] == 1 else {})
    collect(study.folder)
    assert [row["surprisal"] for row in study.rows("curves.csv")] == ["", "0.5", ""]


def test_asynchronous_runs_keep_their_layout_and_their_waiting(study):
    study.add("on_policy", [0.1, 0.2, 0.3])
    folder = study.add("per", [0.1, 0.2, 0.3], lag=2, samplers=1)
    study.amend(folder, lambda row: {"time_learner_idle": row["iteration"] / 10} if row["iteration"] else {})
    start = {"commit": None, "hardware": {"ranks": 3}}
    (folder / "provenance.json").write_text(json.dumps({"format": 1, "fingerprints": {}, "starts": [start]}))
    collect(study.folder)
    layouts = [[row[key] for key in ("lag", "samplers", "ranks")] for row in study.rows("runs.csv")]
    assert layouts == [["", "", ""], ["2", "1", "3"]]
    curves = study.rows("curves.csv")
    assert [row["time_learner_idle"] for row in curves] == ["", "", "", "0.0", "0.3", "1.0"]
    assert {row["time_sampler_idle"] for row in curves} == {""}
