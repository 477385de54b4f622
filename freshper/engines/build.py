"""Builds the learner and the sampler that a spec names."""

import torch

from freshper.config.spec import RunSpec
from freshper.engines.memory import MemoryPlan, plan_memory
from freshper.envs import env_factory
from freshper.errors import UserError
from freshper.learner.engine import Engine, TorchEngine
from freshper.learner.learner import Learner
from freshper.policy.kernels import choose_blas, choose_kernels, multiply_in_float32
from freshper.policy.lora import Lora
from freshper.policy.network import Policy
from freshper.policy.source import ModelSource
from freshper.ranks import Ranks
from freshper.rollout.chat import Chat
from freshper.rollout.collector import Collector
from freshper.rollout.sampler import Sampler, Stopping
from freshper.rollout.transformers_sampler import TransformersSampler


def start_process(spec: RunSpec) -> Ranks:
    """Set torch up as the spec says, and join the other ranks if an engine needs a process group."""
    if spec.threads:
        torch.set_num_threads(spec.threads)
    if spec.dtype == "bfloat16" and not torch.cuda.is_available():
        multiply_in_float32()
    choose_blas(spec)
    torch.backends.cuda.enable_cudnn_sdp(False)  # it plans anew for each shape, and no two batches share one
    runs_vllm = spec.sampler == "vllm" and not spec.samplers
    if spec.learner == "deepspeed" or runs_vllm:
        return Ranks.join()
    return Ranks()


def build_engines(
    spec: RunSpec, source: ModelSource, ranks: Ranks, memory: MemoryPlan | None = None
) -> tuple[Collector, Learner]:
    """Build a collector and a learner, which share one policy if both would hold the same weights."""
    memory = memory or plan_memory(spec, source, ranks)
    is_plain_torch = (spec.learner, spec.sampler) == ("torch", "transformers")
    if is_plain_torch and (spec.lora_rank or (spec.dtype == "float32" and not spec.lag)):
        learner = build_learner(spec, source, ranks, memory)
        return build_collector(spec, source, learner.engine.policy), learner
    return build_collector(spec, source), build_learner(spec, source, ranks, memory)


def build_learner(
    spec: RunSpec, source: ModelSource, ranks: Ranks, memory: MemoryPlan | None = None
) -> Learner:
    source.check_context(spec.context)
    memory = memory or plan_memory(spec, source, ranks)
    dtype = getattr(torch, spec.dtype)
    kernels = choose_kernels(spec, source.config)
    lora = Lora.of(spec)
    engine: Engine
    if spec.learner == "deepspeed":
        from freshper.learner.deepspeed_engine import DeepSpeedEngine

        engine = DeepSpeedEngine(Policy(source, dtype, spec.has_critic, kernels, lora), spec)
    else:
        # A named adapter is merged in the run's dtype, or autocast would round much of it away.
        loaded_dtype = dtype if lora or source.adapter else torch.float32
        engine = TorchEngine(Policy(source, loaded_dtype, spec.has_critic, kernels, lora), spec)
    reference = Policy(source, dtype, kernels=kernels) if spec.needs_reference and not lora else None
    return Learner(spec, engine, ranks, memory.micro_batch_tokens, reference)


def build_frozen_learner(source: ModelSource, learner: Learner) -> Learner:
    """Build a learner that only scores. It has weights of its own, and rounds as `learner` does."""
    spec = learner.spec
    if spec.learner == "torch":
        weights_dtype, autocast_dtype = torch.float32, spec.dtype
    else:  # DeepSpeed computes in the dtype of its weights, without autocast
        weights_dtype, autocast_dtype = getattr(torch, spec.dtype), "float32"
    policy = Policy(source, weights_dtype, kernels=learner.engine.policy.kernels).eval().requires_grad_(False)
    spec = spec.model_copy(update={"gradient_checkpointing": False, "dtype": autocast_dtype})
    return Learner(spec, TorchEngine(policy, spec), learner.ranks, learner.micro_batch_tokens)


def build_collector(spec: RunSpec, source: ModelSource, policy: Policy | None = None) -> Collector:
    """Build what plays episodes. The transformers sampler uses `policy` if given, and else loads its own."""
    if env_factory(spec)().shows_images and source.vision is None:
        raise UserError(
            f"model: {spec.env} shows pictures, and '{source.name}' reads only text. "
            "Name a vision-language model, such as HuggingFaceTB/SmolVLM-256M-Instruct."
        )
    source.check_context(spec.context)
    chat = Chat.for_run(spec, source)
    stopping = Stopping(chat, spec.stop_strings)
    sampler: Sampler
    if spec.sampler == "vllm":
        from freshper.rollout.vllm_sampler import VllmSampler

        sampler = VllmSampler(source, stopping, spec)
    else:
        # A sampler's weights are whole, however the learner's are split.
        kernels = choose_kernels(spec.model_copy(update={"learner": "torch"}), source.config)
        policy = policy or Policy(source, getattr(torch, spec.dtype), kernels=kernels, lora=Lora.of(spec))
        sampler = TransformersSampler(policy, stopping, spec.temperature)
    return Collector(spec, chat, sampler)
