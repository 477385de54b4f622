"""The weights that every run of a setting starts from. Made once, then read from the cache."""

import json
import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

from freshper.config.spec import MINIATURE, RunSpec, WarmStart
from freshper.data.cache import is_whole, seal
from freshper.envs import env_factory
from freshper.errors import UserError
from freshper.io import write_text
from freshper.learner.learner import Learner
from freshper.learner.objective import IMITATION
from freshper.learner.storage import save_model
from freshper.mini.model import create_miniature
from freshper.policy.source import ModelSource
from freshper.ranks import Ranks
from freshper.runs.continuing import set_aside
from freshper.runs.cures import SUPERSEDED
from freshper.runs.identity import FORMAT, Identity
from freshper.runs.model_files import locate
from freshper.runs.provenance import present
from freshper.runs.start_weights import (
    RECORD,
    needs_warm_start,
    setup_folder,
    warm_start_spec,
    were_made_from,
)
from freshper.seeds import Stream, seeds
from freshper.training.building import build_collector, build_learner
from freshper.training.demonstrations import demonstrate, lesson
from freshper.training.evaluation import summarise
from freshper.training.problems import Usable
from freshper.training.prompt_check import check_prompts
from freshper.training.tasks import evaluation_tasks

log = logging.getLogger(__name__)
_VOCABULARY_EPISODES = 1500
_RAMP_STEPS = 10


def start_weights(spec: RunSpec, fingerprints: dict[str, str]) -> Path:
    """The folder of the model that training begins with. `fingerprints` are those of the data."""
    if not needs_warm_start(spec):
        return locate(spec.model)
    if spec.model != MINIATURE:
        locate(spec.model)  # its files are part of what the weights are made from
    folder = setup_folder(spec)
    own = {name: value for name, value in fingerprints.items() if " of " not in name}  # not the test sets'
    now = present(warm_start_spec(spec), own)
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".lock"):
        if not were_made_from(folder, now):
            _swap_for_earlier_weights(folder, now)
        if not (were_made_from(folder, now) and _are_whole(folder)):
            figures = _make(warm_start_spec(spec), folder / "model", own)
            seal(folder / "model")
            made_from = now.without_text().model_dump(include={"fingerprints", "code"})
            write_text(folder / RECORD, json.dumps({"format": FORMAT} | made_from | figures, indent=1))
    return folder / "model"


def _swap_for_earlier_weights(folder: Path, now: Identity) -> None:
    """Stored runs may need the present ones again, once their code or data has been put back."""
    earlier = next((one for one in sorted(folder.glob(f"{SUPERSEDED}/*")) if were_made_from(one, now)), None)
    if (folder / RECORD).exists():
        set_aside(folder, [folder / RECORD, folder / "model"])
    if earlier and (earlier / "model").exists():
        shutil.rmtree(folder / "model", ignore_errors=True)
        for name in ("model", RECORD):
            (earlier / name).rename(folder / name)


def _are_whole(folder: Path) -> bool:
    if is_whole(folder / "model", lambda model: ModelSource(model).load_network("auto")):
        return True
    log.warning("Warning: the start weights in %s are damaged, and are made again.", folder)
    return False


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
        usable = check_prompts(spec, source, fingerprints)
        learner = build_learner(spec, source, Ranks())
        steps, figures = (
            _imitate(spec, spec.warm_start, source, learner, usable) if spec.warm_start else (0, {})
        )
        save_model(learner, source.folder, folder)
    return {"steps": steps, "validation": figures}


def _imitate(
    spec: RunSpec, plan: WarmStart, source: ModelSource, learner: Learner, usable: Usable
) -> tuple[int, dict[str, float]]:
    """Stop at a level, not a step count: too few steps leave RL no signal, and too many no room."""
    env, collector = env_factory(spec)(), build_collector(spec, source)
    for step in range(plan.max_steps + 1):
        if step:
            lessons = [
                lesson(env, collector.chat, usable.seed(seed, "train"), plan.mistake_rate, spec.context)
                for seed in seeds(Stream.WARM_START, step, count=plan.batch_size)
            ]
            if batch := [episode for episode in lessons if episode]:
                learner.step(batch, IMITATION, plan.learning_rate * min(1, step / _RAMP_STEPS))
        if step % plan.check_every == 0 or step == plan.max_steps:
            collector.sampler.load_weights(learner.weights())
            tasks = evaluation_tasks("validation", plan.check_episodes, seed=0, usable=usable)
            figures = summarise(collector.play(tasks))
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
