"""What each rank of a trial runs to time both samplers, and to hold the fast update to the plain one."""

import json
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from freshper.config.spec import RunSpec
from freshper.learner.learner import Learner
from freshper.learner.objective import Objective
from freshper.objectives import Reinforce
from freshper.policy.kernels import PLAIN
from freshper.policy.source import ModelSource
from freshper.ranks import Ranks
from freshper.rollout.sampler import Request, Sampler, generate
from freshper.runs.folder import RunFolder
from freshper.training.building import build_collector, build_learner, start_process
from freshper.training.tasks import training_tasks
from freshper.trajectory import Trajectory

FINDINGS = "comparisons.json"
_PROMPT_TOKENS = 128
_NUMBERS_OF_A_GRADIENT = 65_536  # that are compared, since a second whole gradient would not fit


def compare(spec: RunSpec, ranks: Ranks) -> dict[str, Any]:
    """The main process gets the findings."""
    source, speeds = ModelSource(spec.model), {}
    own = build_collector(spec.model_copy(update={"sampler": "transformers"}), source)
    speeds["transformers"] = _tokens_a_second(own.sampler, spec, ranks)
    del own
    torch.cuda.empty_cache()
    collector = build_collector(spec, source)
    speeds["vllm"] = _tokens_a_second(collector.sampler, spec, ranks)
    played = ranks.gather(collector.play(training_tasks(ranks.rank, 1, [0, 1], spec.group_size)))
    collector.sampler.sleep()
    batch = [episode.with_advantages(number % 3 - 0.5) for number, episode in enumerate(played)]
    findings = {"speeds": speeds} | compare_updates(build_learner(spec, source, ranks), batch)
    ranks.wait()
    collector.sampler.close()
    return findings


def _tokens_a_second(sampler: Sampler, spec: RunSpec, ranks: Ranks) -> float:
    """For a rank's share of a batch, with replies four times as long as the trial's, after one untimed."""
    random, episodes = np.random.default_rng(0), min(spec.batch_size // ranks.size, spec.parallel_episodes)
    for _ in range(2):
        prompts = random.integers(10, 200, (episodes, _PROMPT_TOKENS)).tolist()
        requests = [
            Request(n, prompts[n // spec.group_size], (), 4 * spec.reply_tokens, n) for n in range(episodes)
        ]
        began = time.perf_counter()
        with sampler.running_batch(episodes) as batch:
            tokens = sum(len(reply.tokens) for reply in generate(batch, requests))
    return sum(ranks.gather([tokens / (time.perf_counter() - began)]))


def compare_updates(learner: Learner, batch: Sequence[Trajectory]) -> dict[str, float]:
    """The plain update has no fast kernels, and takes one episode at a time, so that nothing is shared."""
    logprobs, gradient = _update(learner, batch)
    learner.engine.policy.kernels, learner.micro_batch_tokens = PLAIN, 1
    with torch.compiler.set_stance("force_eager"):
        plain_logprobs, plain_gradient = _update(learner, batch)
    return {
        "logprob_error": float(np.abs(logprobs - plain_logprobs).mean()),
        "gradient_error": float((gradient - plain_gradient).norm() / plain_gradient.norm()),
    }


def _update(learner: Learner, batch: Sequence[Trajectory]) -> tuple[np.ndarray, Tensor]:
    """The log-probs and, on the main process, evenly spaced numbers of each parameter's gradient."""
    learner.take_idle_step()  # which empties Adam's moments, so that the first is then the gradient's tenth
    update = learner.step(batch, Objective(Reinforce()), learning_rate=0.0)
    parts = [torch.zeros(0)]
    for parameter in learner.engine.policy.parameters():
        if state := learner.engine.state(parameter):
            moment = state["exp_avg"].flatten()
            parts.append(moment[:: 1 + len(moment) // _NUMBERS_OF_A_GRADIENT].to("cpu", copy=True))
    return np.concatenate([output.logprobs for output in update.outputs]), torch.cat(parts)


def main(spec_file: Path) -> None:
    spec, folder = RunSpec.read(spec_file), RunFolder(spec_file.parent)
    ranks = start_process(spec)
    with folder.noting_errors(ranks.is_main_process):
        # A clipped gradient would hide a wrong length.
        findings = compare(spec.model_copy(update={"max_grad_norm": 1e9}), ranks)
    if ranks.is_main_process:
        (folder.path / FINDINGS).write_text(json.dumps(findings))
    ranks.leave()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
