"""Parts of a run on their own: the warm start, and playing with no learner."""

from freshper.config.spec import RunSpec
from freshper.policy.source import ModelSource
from freshper.rollout.collector import Collector
from freshper.training.building import build_collector, start_process
from freshper.training.devices import claim_device
from freshper.training.entry import check_engines, prepare_data
from freshper.training.evaluation import summarise
from freshper.training.tasks import evaluation_tasks, final_episodes
from freshper.training.warm_start import start_weights


def make_start_weights(spec: RunSpec) -> None:
    claim_device(spec.device)
    start_process(spec.model_copy(update={"learner": "torch", "sampler": "transformers"}))
    start_weights(spec, prepare_data(spec))


def collector_for(spec: RunSpec) -> Collector:
    claim_device(spec.device)
    check_engines(spec)
    fingerprints = prepare_data(spec)
    start_process(spec)
    return build_collector(spec, ModelSource(start_weights(spec, fingerprints), spec.image_side))


def score(spec: RunSpec) -> dict[str, object]:
    episodes = collector_for(spec).play(evaluation_tasks(spec.eval_split, final_episodes(spec), spec.seed))
    about = {
        "env": spec.env,
        "title": spec.label.title,
        "scale": spec.scale,
        "model": spec.model,
        "split": spec.eval_split,
    }
    return {**about, **summarise(episodes)}
