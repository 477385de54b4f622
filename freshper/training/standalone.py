"""Parts of a run on their own: the warm start, and playing with no learner."""

from freshper.config.spec import RunSpec
from freshper.policy.source import ModelSource
from freshper.rollout.collector import Collector
from freshper.training.building import build_collector, start_process
from freshper.training.devices import claim_device
from freshper.training.entry import check_engines, prepare_data
from freshper.training.evaluation import evaluate
from freshper.training.prompt_check import check_prompts, has_rows, usable_problems
from freshper.training.warm_start import start_weights, untrained_model


def make_start_weights(spec: RunSpec) -> None:
    claim_device(spec.device)
    start_process(spec.model_copy(update={"learner": "torch", "sampler": "transformers"}))
    start_weights(spec, prepare_data(spec))


def check_data(spec: RunSpec) -> dict[str, str]:
    """Fetch the data, see that the model can be shown each problem, and return the fingerprints."""
    fingerprints = prepare_data(spec)
    if has_rows(spec):
        with untrained_model(spec) as source:
            check_prompts(spec, source, fingerprints)
    return fingerprints


def collector_for(spec: RunSpec) -> Collector:
    return build_collector(spec, _started(spec))


def _started(spec: RunSpec) -> ModelSource:
    claim_device(spec.device)
    check_engines(spec)
    fingerprints = prepare_data(spec)
    start_process(spec.model_copy(update={"samplers": 0}))
    return ModelSource(start_weights(spec, fingerprints), spec.image_side)


def score(spec: RunSpec) -> dict[str, object]:
    source = _started(spec)
    play = build_collector(spec, source).play
    figures, _ = evaluate(spec, play, is_last=True, usable=usable_problems(spec, source))
    about = {
        "env": spec.env,
        "title": spec.label.title,
        "scale": spec.scale,
        "model": spec.model,
        "split": spec.eval_split,
    }
    return {**about, **figures}
