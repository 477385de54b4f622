"""The weights that every run of a setting starts from. Made once, then read from the cache."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

from freshper.config.spec import MINIATURE, RunSpec, WarmStart
from freshper.envs import env_factory
from freshper.envs.data.cache import is_whole, seal
from freshper.errors import UserError
from freshper.io import write_text
from freshper.learner.learner import Learner
from freshper.learner.objective import IMITATION
from freshper.learner.storage import save_model
from freshper.mini.model import create_miniature
from freshper.policy.source import ModelSource
from freshper.ranks import Ranks
from freshper.runs.model_files import locate
from freshper.runs.provenance import comparable, is_code
from freshper.runs.start_weights import RECORD, needs_warm_start, setup_folder, warm_start_spec
from freshper.seeds import Stream, seeds
from freshper.training.building import build_collector, build_learner
from freshper.training.demonstrations import demonstrate, lesson
from freshper.training.evaluation import summarise
from freshper.training.prompt_check import check_prompts
from freshper.training.tasks import evaluation_tasks

log = logging.getLogger(__name__)
_VOCABULARY_EPISODES = 1500
_RAMP_STEPS = 10


def start_weights(spec: RunSpec, fingerprints: dict[str, str]) -> Path:
    """The folder of the model that training begins with. `fingerprints` are those of the data."""
    if not needs_warm_start(spec):
        return locate(spec.model)
    folder = setup_folder(spec)
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".lock"):
        earlier = _made_from(folder)
        wanted = comparable(
            {name: value for name, value in fingerprints.items() if " of " not in name}, earlier or {}
        )
        if earlier is not None and spec.accept_code_change:
            wanted |= {name: value for name, value in earlier.items() if is_code(name)}
        if earlier != wanted:
            figures = _make(warm_start_spec(spec), folder / "model", wanted)
            seal(folder / "model")
            write_text(folder / RECORD, json.dumps({"format": 1, "fingerprints": wanted} | figures, indent=1))
    return folder / "model"


def _made_from(folder: Path) -> dict[str, str] | None:
    """The fingerprints of the folder's weights, if it has any that are whole."""
    if not (folder / RECORD).exists():
        return None
    with suppress(ValueError, KeyError, TypeError):
        if is_whole(folder / "model", lambda model: ModelSource(model).load_network("auto")):
            return dict(json.loads((folder / RECORD).read_bytes())["fingerprints"])
    log.warning("Warning: the start weights in %s are damaged, and are made again.", folder)
    return None


@contextmanager
def untrained_model(spec: RunSpec) -> Iterator[ModelSource]:
    """The model before any warm start. A miniature one is built, in a folder that lasts for the block."""
    if spec.model != MINIATURE:
        yield ModelSource(spec.model, spec.image_side)
        return
    env = env_factory(spec)()
    texts = [
        text
        for seed in seeds(Stream.WARM_START, count=_VOCABULARY_EPISODES * bool(spec.warm_start))
        for turn in demonstrate(env, seed, mistake_rate=0.5)
        for text in (turn.observation.text, turn.reply)
    ]
    with TemporaryDirectory() as scratch:
        create_miniature(Path(scratch), env.instructions, texts, sees=env.shows_images)
        yield ModelSource(scratch, spec.image_side)


def _make(spec: RunSpec, folder: Path, fingerprints: dict[str, str]) -> dict[str, object]:
    log.info("Making the start weights for %s. Later runs reuse them.", spec.env)
    with untrained_model(spec) as source:
        check_prompts(spec, source, fingerprints)
        learner = build_learner(spec, source, Ranks())
        steps, figures = _imitate(spec, spec.warm_start, source, learner) if spec.warm_start else (0, {})
        save_model(learner, source.folder, folder)
    return {"steps": steps, "validation": figures}


def _imitate(
    spec: RunSpec, plan: WarmStart, source: ModelSource, learner: Learner
) -> tuple[int, dict[str, float]]:
    """Stop at a level, not a step count: too few steps leave RL no signal, and too many no room."""
    env, collector = env_factory(spec)(), build_collector(spec, source)
    for step in range(plan.max_steps + 1):
        if step:
            lessons = [
                lesson(env, collector.chat, seed, plan.mistake_rate, spec.context)
                for seed in seeds(Stream.WARM_START, step, count=plan.batch_size)
            ]
            if batch := [episode for episode in lessons if episode]:
                learner.step(batch, IMITATION, plan.learning_rate * min(1, step / _RAMP_STEPS))
        if step % plan.check_every == 0 or step == plan.max_steps:
            collector.sampler.load_weights(learner.weights())
            figures = summarise(collector.play(evaluation_tasks("validation", plan.check_episodes, seed=0)))
            log.info(
                "  step %d: success %.3f, valid replies %.3f", step, figures["success"], figures["valid"]
            )
            if figures[plan.until] >= plan.reaches:
                return step, figures
    raise UserError(
        f"warm_start: after {plan.max_steps} steps on {spec.env}, '{plan.until}' is "
        f"{figures[plan.until]:.3f}, short of {plan.reaches}. "
        "Raise warm_start.max_steps or lower warm_start.reaches."
    )
