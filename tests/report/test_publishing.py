import gzip
import json
import resource
import shutil
from functools import partial
from pathlib import Path

import pytest
from support import ROOT, command

from freshper.cli import publish as publishing
from freshper.cli.publish import publish_study
from freshper.cli.report import redraw_published
from freshper.errors import UserError
from freshper.report import collect, draw

pytestmark = pytest.mark.usefixtures("figures")

LOCAL, PUBLISHED = Path("results/quick"), Path("results/published/quick")
SMALL = {"envs": "frozenlake", "methods": "on_policy", "tau": 30, "seeds": 2}


@pytest.fixture
def fresh_clone(pretend):
    def train(**keys):
        shutil.rmtree(LOCAL, ignore_errors=True)
        pretend("quick", **SMALL | keys)

    return train


def files(pattern="*/published/**/*"):
    return {path: path.read_bytes() for path in Path().glob(pattern) if path.is_file()}


def kept_provenance(study, run):
    document = json.loads((study / "provenance.json").read_text())
    provenance = document["runs"][run]["provenance"]
    for start in provenance["starts"]:
        start["packages"] = document["packages"][start["packages"]]
    return provenance


def test_a_study_published_in_parts_equals_the_study_reported_whole(fresh_clone, pretend):
    parts = [
        {"methods": "fifo", "seeds": [1]},
        {"methods": "fifo", "sweep": {"capacity": [64]}},
        {"methods": ["on_policy", "per", "freshper"], "envs": "frozenlake_vlm"},
        {"methods": ["on_policy", "freshper"], "sweep": {"slippery": [True]}, "tau": "inf"},
        {"methods": ["on_policy", "fifo", "freshper"]},
    ]
    for part in parts:
        fresh_clone(**part)
        message = publish_study("quick")
    assert "Added 5 finished runs. quick now has 18" in message
    for part in parts:
        pretend("quick", **SMALL | part)
    collect(LOCAL)
    draw(LOCAL, Path("figures"))
    for table in LOCAL.glob("tables/*"):
        assert (PUBLISHED / "tables" / table.name).read_text() == table.read_text()
    assert sorted((PUBLISHED / "samples.jsonl").read_text().splitlines()) == sorted(
        (LOCAL / "samples.jsonl").read_text().splitlines()
    )
    for name in ("runs.csv", "curves.csv", "staleness.csv"):
        assert len((PUBLISHED / name).read_text()) == len((LOCAL / name).read_text())
    assert Path("paper_figures/published/quick/vision.png").exists()


def test_a_compressed_study_stays_so_and_loses_no_row(fresh_clone):
    def published_in_parts(**first):
        shutil.rmtree(PUBLISHED, ignore_errors=True)
        for seed, options in enumerate([first, {}]):
            fresh_clone(methods="freshper", seeds=[seed])
            publish_study("quick", **options)
        return files("results/published/quick/tables/*"), files("results/published/quick/staleness*")

    tables, plain = published_in_parts()
    same_tables, packed = published_in_parts(compress=True)
    [(name, content)] = packed.items()
    assert name == PUBLISHED / "staleness.csv.gz" and same_tables == tables
    assert gzip.decompress(content) == plain[PUBLISHED / "staleness.csv"]
    name.write_bytes(content[:-20])
    with pytest.raises(UserError, match=r"cannot read .*staleness\.csv\.gz.*Restore"):
        redraw_published()


def test_specs_and_provenance_are_kept_whole_and_a_repeat_changes_nothing(fresh_clone):
    fresh_clone()
    run = LOCAL / "runs/frozenlake/on_policy/seed1"
    provenance = json.loads((run / "provenance.json").read_text())
    provenance["code"] = {"mine:Mine": {"sha256": "ab", "source": "class Mine: ...\n"}}
    (run / "provenance.json").write_text(json.dumps(provenance))
    publish_study("quick")
    before = files()
    assert kept_provenance(PUBLISHED, "frozenlake/on_policy/seed1") == provenance
    assert len(json.loads((PUBLISHED / "provenance.json").read_text())["packages"]) == 1
    shutil.rmtree(PUBLISHED / "provenance")  # git does not keep it
    redraw_published()
    assert (PUBLISHED / "provenance/frozenlake/on_policy/seed1.yaml").read_text() == (
        run / "spec.yaml"
    ).read_text()
    shutil.rmtree(PUBLISHED / "provenance")
    assert "Added 0" in publish_study("quick") and files() == before


def test_no_episodes_keeps_a_settings_data_out_and_leaves_the_other_settings_alone(fresh_clone):
    def quoted():
        return {json.loads(line)["env"] for line in (PUBLISHED / "samples.jsonl").read_text().splitlines()}

    for env in ("frozenlake", "gsm8k"):
        fresh_clone(envs=env)
        publish_study("quick")
    assert quoted() == {"frozenlake", "gsm8k"}
    publish_study("quick", episodes=False)
    assert quoted() == {"frozenlake"}
    fresh_clone(envs=["frozenlake", "aime"])
    assert "now has 6" in command("freshper", "publish", "quick", "--no-episodes")
    assert not (PUBLISHED / "samples.jsonl").exists()
    assert 'id="episodes"' not in (PUBLISHED / "report.html").read_text()


def test_a_lost_seed_is_marked_until_it_finishes_and_never_replaces_a_finished_one(fresh_clone):
    fresh_clone(envs=["frozenlake", "gsm8k"], skip=lambda spec: spec.seed == 1 or spec.env == "gsm8k")
    assert "now has 1, and 1 marked as unfinished" in publish_study("quick")
    fresh_clone(skip=lambda spec: spec.seed == 0)
    assert "now has 2, and 0 marked" in publish_study("quick")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"methods": "per", "learning_rate": 0.1}, "learning_rate: 0.0005 -> 0.1"),
        ({"seeds": [7], "max_turns": 3}, "rules.max_turns: 5 -> 3"),
        ({"envs": "gsm8k", "eval_split": "validation"}, "eval_split: test -> validation"),
        ({"noise": 0.1}, "already published, with another curve"),
        ({"skip": lambda spec: True}, "has no finished run"),
    ],
)
def test_runs_that_do_not_fit_are_refused_and_nothing_changes(fresh_clone, keys, message):
    fresh_clone()
    publish_study("quick")
    before = files()
    fresh_clone(**keys)
    with pytest.raises(UserError, match=f"(?s)nothing was published.*{message}"):
        publish_study("quick")
    assert files() == before


def test_a_setting_on_other_start_weights_is_refused(fresh_clone):
    fresh_clone()
    publish_study("quick")
    fresh_clone(seeds=[5])
    [path] = LOCAL.rglob("provenance.json")
    path.write_text(path.read_text().replace("frozenlake", "other"))
    with pytest.raises(UserError, match="the start weights: frozenlake -> other"):
        publish_study("quick")


@pytest.mark.parametrize("step", ["draw", "replace_durably"])
def test_a_full_disk_loses_nothing(fresh_clone, monkeypatch, step):
    def fail(*_):
        raise OSError(28, "No space left on device")

    fresh_clone()
    publish_study("quick")
    before = files()
    fresh_clone(seeds=[5])
    monkeypatch.setattr(publishing, step, fail)
    with pytest.raises(UserError, match=r"nothing was published.*No space"):
        publish_study("quick")
    assert files() == before


def test_a_disk_that_fills_while_the_published_files_are_copied_gives_no_traceback(fresh_clone):
    fresh_clone()
    publish_study("quick")
    before = files()
    fresh_clone(seeds=[5])
    limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (100, 100))
    output = command("freshper", "publish", "quick", ok=False, preexec_fn=limit)
    assert "nothing was published" in output and "Traceback" not in output
    assert files() == before and not files("results/.publishing/**/*")


def test_a_kill_between_the_renames_is_mended_by_the_next_attempt(fresh_clone):
    fresh_clone()
    publish_study("quick")
    PUBLISHED.rename("results/.publishing/old/quick")
    fresh_clone(seeds=[5])
    assert "now has 3" in publish_study("quick")


def test_a_study_published_under_format_1_takes_new_runs(pretend):
    shutil.copytree(ROOT / "tests/formats/v1/published", "results/published/learning")
    pretend("learning", envs="frozenlake", sweep={"slippery": [True]}, seeds=1)
    assert "now has 2," in publish_study("learning")
    earlier = json.loads((ROOT / "tests/formats/v1/published/provenance/frozenlake-seed0.json").read_text())
    assert kept_provenance(Path("results/published/learning"), "frozenlake-seed0") == earlier


def test_a_study_with_files_for_each_run_opens_takes_new_runs_and_loses_nothing(pretend):
    earlier, run = Path(__file__).with_name("earlier_layout"), "frozenlake/on_policy/seed0"
    study = shutil.copytree(earlier, Path("results/published/learning"))
    assert "On-policy" in redraw_published()
    pretend("learning", envs="gsm8k", seeds=1)
    assert "now has 2," in publish_study("learning")
    provenance = json.loads((earlier / f"provenance/{run}.json").read_text())
    for start in provenance["starts"]:
        start["packages"] = json.loads((earlier / "provenance" / start["packages"]).read_text())
    assert kept_provenance(study, run) == provenance and not list(study.glob("provenance/**/*.json"))
    spec = f"provenance/{run}.yaml"
    assert (study / spec).read_text() == (earlier / spec).read_text()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('{"format": 1,\n', '{"format": 2,\n', "format 2 is newer"),
        ('"runs": {', '"runs": [', "is damaged"),
        ('"spec":', '"other":', "is damaged"),
        ('"frozenlake/on_policy/seed1"', '"../seed1"', "should be a run's SETTING/ARM/seedN"),
    ],
)
def test_a_damaged_provenance_file_is_named(fresh_clone, old, new, message):
    fresh_clone()
    publish_study("quick")
    path = PUBLISHED / "provenance.json"
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(UserError, match=f"published/quick/provenance.json.*{message}"):
        redraw_published()


def test_with_nothing_published_a_redraw_takes_the_users_own_studies(fresh_clone):
    assert "Nothing to draw yet" in redraw_published()
    fresh_clone()
    collect(LOCAL)
    assert "On-policy" in redraw_published() and Path("paper_figures/quick/text.png").exists()
