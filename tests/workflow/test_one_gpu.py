"""The studies for one GPU: what they plan, on one machine and on a cluster."""

from collections import Counter

import pytest

from freshper.config.study import Study
from freshper.engines.fitting import verdict
from freshper.engines.memory import Gpus
from freshper.engines.shapes import shape_of
from freshper.runs.identity import spec_conflicts
from freshper.tuning.searches import planned_runs, searches_of
from freshper.workflow.plan import Plan
from freshper.workflow.sizing import Site, profile_folder, read_job_keys


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_every_arm_of_one_gpu_tries_the_same_rates_and_nothing_else():
    searches = searches_of(Study.load("one_gpu"))
    first = searches[0].specs[0]
    assert len(searches) == 8 and (first.backbone, first.method) == ("grpo", "on_policy")
    for search in searches:
        rates = [spec.learning_rate for spec in search.specs]
        assert sorted(rates) == [5e-7, 1.5e-6, 5e-6, 1.5e-5]
        for spec in search.specs:
            assert {one.name for one in spec_conflicts(search.specs[0], spec)} <= {"learning_rate"}


def test_paper_one_gpu_departs_from_paper_only_in_the_larger_models():
    paper = Study.load("paper", {"seeds": 1})
    changes = {}
    for spec in Study.load("paper_one_gpu", {"seeds": 1}).runs().values():
        ours, theirs = spec.model_dump(), paper.spec(spec.env, spec.method, {}).model_dump()
        changes[spec.env, spec.method] = {key for key in ours if ours[key] != theirs.get(key)} - {
            "zero_stage"
        }
        assert bool(changes[spec.env, spec.method]) == ("0.5B" not in spec.model)
    assert Counter(map(frozenset, changes.values())) == {
        frozenset(): 15,
        frozenset({"lora_rank", "learning_rate", "label"}): 12,
    }


@pytest.mark.parametrize(
    "config", [{"study": "one_gpu", "model": "Qwen/Qwen2.5-7B-Instruct"}, {"study": "paper_one_gpu"}]
)
def test_every_job_asks_for_one_gpu_whatever_its_model(config):
    cluster = read_job_keys(profile_folder() / "cluster.yaml")
    for plan in (Plan(config, Site(gpus=4, cores=32)), Plan(config | cluster, Site(submits=True))):
        assert {(job.nodes, job.gpus) for job in plan.jobs.values()} == {(1, 1)}


@pytest.mark.parametrize(("name", "gigabytes"), [("one_gpu", 24), ("paper_one_gpu", 80)])
def test_every_run_fits_the_card(name, gigabytes):
    for spec in planned_runs(Study.load(name, {"seeds": 1})).values():
        assert verdict(spec, shape_of(spec.model), Gpus(gigabytes)) == "fits", (spec.env, spec.method)


def test_without_lora_the_papers_larger_models_do_not_fit():
    for spec in (
        Study.load("paper_one_gpu", {"seeds": 1, "methods": "per", "lora_rank": None}).runs().values()
    ):
        assert (verdict(spec, shape_of(spec.model), Gpus(80)) == "fits") == ("0.5B" in spec.model), spec.env
