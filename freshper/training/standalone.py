"""Parts of a run that commands use on their own: checking the data, the warm start, playing and scoring."""

from freshper.config.spec import RunSpec
from freshper.engines.build import build_collector, start_process
from freshper.engines.requirements import check_engines, claim_device
from freshper.policy.source import ModelSource
from freshper.rollout.collector import Collector
from freshper.training.checks import prepare_data
from freshper.training.evaluation import evaluate
from freshper.training.problems import check_prompts, has_rows, usable_problems
from freshper.training.warm_start import start_weights, untrained_model


def check_data(spec: RunSpec) -> dict[str, str]:
    """Fetch the data, see that the model can be shown each problem, and return the fingerprints."""
    fingerprints = prepare_data(spec)
    if has_rows(spec):
        with untrained_model(spec) as source:
            check_prompts(spec, source)
    return fingerprints


def make_start_weights(spec: RunSpec) -> None:
    claim_device(spec.device)
    start_process(spec.model_copy(update={"learner": "torch", "sampler": "transformers"}))
    start_weights(spec, prepare_data(spec))


def collector_for(spec: RunSpec) -> Collector:
    """Return a collector that plays with the spec's start weights, and has no learner."""
    spec = _without_lora(spec)
    return build_collector(spec, _prepare_to_play(spec))


def score(spec: RunSpec) -> dict[str, object]:
    """Evaluate the spec's start weights as a run's last evaluation would, and say what was evaluated."""
    spec = _without_lora(spec)
    source = _prepare_to_play(spec)
    play = build_collector(spec, source).play
    figures, _ = evaluate(spec, play, usable_problems(spec, source), is_last=True)
    setting = {"env": spec.env, "title": spec.label.title, "scale": spec.scale}
    return {**setting, "model": spec.model, "split": spec.eval_split, **figures}


def _without_lora(spec: RunSpec) -> RunSpec:
    """Nothing is trained, so no new adapter is needed."""
    return spec.model_copy(update={"lora_rank": None, "lora_alpha": None, "lora_modules": []})


def _prepare_to_play(spec: RunSpec) -> ModelSource:
    claim_device(spec.device)
    check_engines(spec)
    fingerprints = prepare_data(spec)
    start_process(spec.model_copy(update={"samplers": 0}))
    return ModelSource(start_weights(spec, fingerprints), spec.image_side)
