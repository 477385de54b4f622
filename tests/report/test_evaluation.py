import json
import shutil

import pytest
from numpy.testing import assert_allclose

from freshper.errors import UserError
from freshper.report import collect, draw
from freshper.results.merging import merge

KEYS = {"eval_samples": 4, "pass_at": [2], "eval_temperature": 0.6, "test_sets": {"aime-24": "a.jsonl"}}
CURVE = [0.2, 0.3, 0.4]


def add(study, method, final, name="aime-24", timeouts=0.0, **keys):
    """pass@2 is 0.1 above success. On the named set, which has 12 problems, both are halved."""
    folder = study.add(method, [0.2, 0.3, final], **KEYS | {"test_sets": {name: "a.jsonl"}} | keys)

    def evaluated(row):
        rates = {"success": row["eval_success"], "avg@4": row["eval_success"]}
        rates["pass@2"] = row["eval_success"] + 0.1
        named = {key: rate / 2 for key, rate in rates.items()}
        named |= {"score": 0, "episodes": 48, "problems": 12, "cut_replies": 0.5, "grading_timeouts": 0}
        own = {f"eval_{key}": rate for key, rate in rates.items()} | {"eval_grading_timeouts": timeouts}
        return own | {f"eval_{name}/{key}": value for key, value in named.items()} | {"validation_success": 1}

    study.amend(folder, lambda row: evaluated(row) if "eval_success" in row else {})
    return folder


def accept(folder, accepted):
    provenance = {"format": 1, "fingerprints": {}, "starts": [{"commit": None, "packages": {}}]}
    (folder / "provenance.json").write_text(json.dumps(provenance | {"accepted": accepted}))


def test_each_test_set_has_a_section_with_intervals_and_paired_gains(study):
    for seed, (plain, replayed) in enumerate([(0.2, 0.3), (0.4, 0.6), (0.6, 0.9)]):
        add(study, "on_policy", plain, seed=seed)
        add(study, "per", replayed, seed=seed)
    study.add("per", [], seed=3, **KEYS)
    written = study.tables()
    table = written["evaluation"]
    own, named = table.sections
    assert table.header == ["Method", "Seeds", "avg@4", "Δ avg@4", "pass@2", "Δ pass@2"]
    assert (own.title, named.title) == ("GSM8K, test split", "GSM8K, test set aime-24")
    assert named.details.endswith(
        "12 distinct problems, 4 samples per problem, temperature 0.6, 48 samples in all"
    )
    # With 3 seeds the margin is 4.303/√3 = 2.484 standard deviations.
    assert own.rows[0] == ["On-policy", "3", "0.400±0.497", "–", "0.500±0.497", "–"]
    assert named.rows[1][1:] == ["3/4", "0.300±0.373", "+0.100±0.124", "0.350±0.373", "+0.100±0.124"]
    assert "replies on GSM8K, test set aime-24" in table.notes[0]
    record = study.rows("tables/evaluation.csv")[-1]
    assert [record[key] for key in ("test_set", "pass@2", "gain_pass@2")] == ["aime-24", "0.35", "0.1"]
    assert study.rows("curves.csv")[0]["aime-24/pass@2"].startswith("0.15")
    assert not any(word in " ".join(written["main"].notes) for word in ("@", "Final", "timeouts", "code"))


def test_only_a_study_that_sets_an_evaluation_key_gets_the_table(study):
    study.add("per", CURVE)
    assert "evaluation" not in study.tables()
    study.add("per", CURVE, env="aime", eval_temperature=0)
    written = study.tables()
    assert [one.details.endswith("problems, greedy") for one in written["main"].sections] == [True, False]
    assert written["evaluation"].header[2:] == ["Success", "Δ Success"]
    assert (
        written["evaluation"].sections[0].details.endswith("30 distinct problems, greedy, 64 samples in all")
    )


def test_even_a_rare_grading_timeout_is_mentioned(study):
    add(study, "on_policy", 0.4, timeouts=0.0002)
    assert "Final grading timeouts per episode on GSM8K: On-policy 0.0002." in study.tables()["main"].notes


@pytest.mark.parametrize("name", ["aime-24", "swept.x", "_a", "-1"])
def test_a_named_set_survives_the_csv_whatever_its_name(study, name):
    add(study, "per", 0.4, name)
    written = study.tables()
    assert written["evaluation"].sections[1].rows[0][2::2] == ["0.200", "0.250"]
    assert not any(note.startswith("Final") for note in written["main"].notes)


def test_named_sets_and_pass_at_k_have_curves_that_go_when_their_runs_do(study, figures):
    add(study, "per", 0.8)
    study.report()
    (named,) = figures["test_set_aime-24"].axes
    assert_allclose(named.lines[0].get_ydata(), [0.1, 0.15, 0.4])
    passes = figures["pass_at_2"].axes
    assert_allclose([axes.lines[0].get_ydata() for axes in passes], [[0.3, 0.4, 0.9], [0.15, 0.2, 0.45]])
    assert [axes.get_ylabel() for axes in (named, *passes)] == ["avg@4", "pass@2", "pass@2"]
    assert "Test set: aime-24" in study.text("report.html")
    shutil.rmtree(study.folder / "runs")
    study.add("per", CURVE)
    study.report()
    assert {path.stem for path in study.figures.iterdir()} == {"text"}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"eval_temperature": 0}, "eval_temperature: 0.6 -> 0"),
        ({"eval_temperature": None}, "eval_temperature: 0.6 -> None"),
        ({"eval_samples": 1}, "eval_samples: 4 -> 1"),
        ({"test_sets": {}}, "test_sets.aime-24: a.jsonl -> None"),
        ({"test_sets": {"aime-24": "b.jsonl"}}, "test_sets.aime-24: a.jsonl -> b.jsonl"),
    ],
)
def test_runs_evaluated_in_different_ways_are_not_compared(study, keys, message):
    add(study, "on_policy", 0.4)
    add(study, "per", 0.4, **keys)
    with pytest.raises(UserError, match=f"differ in:\n  {message}"):
        study.tables()


@pytest.mark.parametrize(("eval_temperature", "gain"), [(None, ""), (0, "0.2")])
def test_training_temperatures_are_compared_only_if_evaluation_has_its_own(study, eval_temperature, gain):
    add(study, "on_policy", 0.4, temperature=1.0, eval_temperature=eval_temperature)
    add(study, "per", 0.6, temperature=0.5, swept={"temperature": 0.5}, eval_temperature=eval_temperature)
    assert ("Set eval_temperature" in " ".join(study.tables()["main"].notes)) == (not gain)
    assert study.rows("tables/main.csv")[1]["gain_final"] == gain
    assert study.rows("tables/evaluation.csv")[1]["gain_success"] == gain


def test_seeds_evaluated_at_different_training_temperatures_are_not_averaged(study):
    for seed, temperature in enumerate([1.0, 0.5]):
        study.add("per", CURVE, seed=seed, temperature=temperature)
    with pytest.raises(UserError, match=r"temperature: 1\.0 -> 0\.5"):
        study.tables()


def test_accepted_changes_are_one_plain_note_that_publishing_keeps(study, figures, tmp_path_factory):
    reason = {"time": "2025-01-01", "reason": "=<b>\\x\n\x1b50%", "fingerprints": {}}
    accept(study.add("per", CURVE), [reason])
    accept(study.add("per", CURVE, seed=1), [reason, reason | {"reason": "a typo"}])
    merge(study.folder, published := tmp_path_factory.mktemp("published"), episodes=False)
    text = " ".join(draw(published, study.figures).split())
    assert text.count("2 runs went on") == 1 and "Reasons given: =<b>\\x 50%; a typo" in text
    assert r"=$<$b$>$\textbackslash{}x 50\%" in (published / "tables/main.tex").read_text()
    assert "=&lt;b&gt;" in (published / "report.html").read_text()
    assert ",\"'=<b>" in (published / "runs.csv").read_text()


@pytest.mark.parametrize("accepted", ["yes", [{"time": "noon"}]])
def test_a_damaged_list_of_accepted_changes_is_named(study, accepted):
    accept(study.add("per", CURVE), accepted)
    with pytest.raises(UserError, match=r"provenance\.json: accepted"):
        collect(study.folder)
