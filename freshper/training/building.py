"""Builds the learner and the sampler that a spec names."""

import torch

from freshper.config.spec import RunSpec
from freshper.envs import env_factory
from freshper.errors import UserError
from freshper.learner.engine import Engine
from freshper.learner.learner import Learner
from freshper.learner.torch_engine import TorchEngine
from freshper.policy.bfloat16 import multiply_in_float32
from freshper.policy.blas import choose_blas
from freshper.policy.network import Policy
from freshper.policy.source import ModelSource
from freshper.ranks import Ranks
from freshper.rollout.chat import Chat
from freshper.rollout.collector import Collector
from freshper.rollout.sampler import Sampler
from freshper.rollout.stopping import Stopping
from freshper.rollout.transformers_sampler import TransformersSampler


def start_process(spec: RunSpec) -> Ranks:
    if spec.threads:
        torch.set_num_threads(spec.threads)
    if spec.dtype == "bfloat16" and not torch.cuda.is_available():
        multiply_in_float32()
    choose_blas(spec.blas)
    runs_vllm = spec.sampler == "vllm" and not spec.samplers
    return Ranks.join() if spec.learner == "deepspeed" or runs_vllm else Ranks()


def build_engines(spec: RunSpec, source: ModelSource, ranks: Ranks) -> tuple[Collector, Learner]:
    """Where both would hold the same float32 weights, they hold them once."""
    if (spec.learner, spec.sampler, spec.dtype) != ("torch", "transformers", "float32") or spec.lag:
        return build_collector(spec, source), build_learner(spec, source, ranks)
    learner = build_learner(spec, source, ranks)
    return build_collector(spec, source, learner.engine.policy), learner


def build_learner(spec: RunSpec, source: ModelSource, ranks: Ranks) -> Learner:
    engine: Engine
    if spec.learner == "deepspeed":
        from freshper.learner.deepspeed_engine import DeepSpeedEngine

        engine = DeepSpeedEngine(Policy(source, getattr(torch, spec.dtype), spec.has_critic), spec)
    else:
        engine = TorchEngine(Policy(source, critic=spec.has_critic), spec)
    reference = Policy(source, getattr(torch, spec.dtype)) if spec.needs_reference else None
    return Learner(spec, engine, ranks, reference)


def build_frozen_learner(spec: RunSpec, source: ModelSource, ranks: Ranks) -> Learner:
    """It only scores, with weights of its own, and rounds as the run's learner does."""
    is_autocast = spec.learner == "torch"
    policy = Policy(source, torch.float32 if is_autocast else getattr(torch, spec.dtype))
    plain = {"gradient_checkpointing": False, "dtype": spec.dtype if is_autocast else "float32"}
    spec = spec.model_copy(update=plain)
    return Learner(spec, TorchEngine(policy.eval().requires_grad_(False), spec), ranks)


def build_collector(spec: RunSpec, source: ModelSource, policy: Policy | None = None) -> Collector:
    if env_factory(spec)().shows_images and source.vision is None:
        raise UserError(
            f"model: {spec.env} shows pictures, and '{source.name}' reads only text. "
            "Name a vision-language model, such as HuggingFaceTB/SmolVLM-256M-Instruct."
        )
    chat = Chat(source, spec.chat_template_kwargs)
    stopping = Stopping(chat, spec.stop_strings)
    sampler: Sampler
    if spec.sampler == "vllm":
        from freshper.rollout.vllm_sampler import VllmSampler

        sampler = VllmSampler(source, stopping, spec)
    else:
        policy = policy or Policy(source, getattr(torch, spec.dtype))
        sampler = TransformersSampler(policy, stopping, spec.temperature)
    return Collector(spec, chat, sampler)
