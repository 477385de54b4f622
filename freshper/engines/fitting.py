"""Whether a run fits on its GPUs, and which keys would make it fit. Importing this does not import torch."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

from freshper.config.resolve import revise
from freshper.config.spec import EXECUTION_KEYS, RunSpec
from freshper.engines.memory import FEWEST_TOKENS, GB, Gpus, Phases, episode_cache_bytes, estimate, peak
from freshper.engines.shapes import Shape, shape_of
from freshper.errors import UserError
from freshper.runs.start_weights import RECORD, setup_folder, warm_start_spec
from freshper.swept import value_text

OVERRULE = "FRESHPER_SKIP_MEMORY_CHECK"
HOW_TO_OVERRULE = f"This is an estimate. To try all the same, export {OVERRULE}=1."
_SAFE_SHARE = 0.9  # of a card; the rest is for the estimate's error
_MOST_SHARE = 0.95  # of a card; the driver and fragmentation take the rest
_SHORT_EPISODE = 256  # tokens
_LORA_RANK = 16
_OUT_OF_MEMORY = (
    re.compile(  # in the words of torch, of vLLM's allocator, of cuBLAS, and of vLLM as it starts
        r"OutOfMemoryError|CUDA (error: )?out of memory|CUBLAS_STATUS_ALLOC_FAILED|Free memory on device",
        re.IGNORECASE,
    )
)

Keys = dict[str, Any]
Verdict = Literal["fits", "may not fit", "cannot fit"]


def needs(spec: RunSpec, shape: Shape, gpus: Gpus, short: bool = False) -> Phases:
    """Return what a run and any warm start to come need. Episodes fill the context, or are `short`."""
    has_warm_start = spec.warm_start and not (setup_folder(spec) / RECORD).exists()
    tokens = FEWEST_TOKENS if spec.micro_batch_tokens == "auto" else spec.micro_batch_tokens
    if short:
        tokens = min(spec.context, _SHORT_EPISODE)
        spec = spec.model_copy(update={"context": tokens})
    phases = estimate(spec, shape, gpus, tokens, longest=spec.context)
    if spec.warm_start and has_warm_start:
        warm = warm_start_spec(spec)
        # Its sampler stays awake and, without LoRA, has weights of its own, just as a sampler process does.
        keys = {"samplers": 0 if warm.lora_rank else 1}
        keys |= dict.fromkeys(("batch_size", "eval_episodes"), spec.warm_start.check_episodes)
        warm, one_gpu = warm.model_copy(update=keys), Gpus(gpus.gigabytes)
        phases["warm start"] = estimate(warm, shape, one_gpu, tokens, False, spec.context)["backward pass"]
    return phases


def verdict(spec: RunSpec, shape: Shape, gpus: Gpus) -> Verdict:
    """Say that a run cannot fit only if it would not even with one short episode in each micro-batch."""
    if _fits(spec, shape, gpus):
        return "fits"
    least = peak(needs(spec, shape, gpus, short=True))
    return "cannot fit" if least > _MOST_SHARE * gpus.gigabytes * GB else "may not fit"


def _fits(spec: RunSpec, shape: Shape, gpus: Gpus) -> bool:
    return peak(needs(spec, shape, gpus)) <= _SAFE_SHARE * gpus.gigabytes * GB


def _savings(spec: RunSpec, shape: Shape, gpus: Gpus) -> list[Keys]:
    """Return the changes that may save memory, the cheapest first."""
    savings: list[Keys] = [{"micro_batch_tokens": "auto"}]
    if spec.sampler == "vllm":
        least = math.ceil(1.1 * episode_cache_bytes(spec, shape) / GB)  # vLLM wants room for one episode
        savings += [{"kv_cache_gb": min(spec.kv_cache_gb, max(size, least))} for size in (4, 1)]
    else:
        savings += [{"parallel_episodes": min(spec.parallel_episodes, count)} for count in (32, 8)]
    savings += [{"offload_reference": True}, {"gradient_checkpointing": True}]
    if spec.learner == "deepspeed":
        savings.append({"zero_stage": max(2, spec.zero_stage)})
        if gpus.ranks > 1:
            savings.append({"zero_stage": 3})
    savings += [{"dtype": "bfloat16"}, {"lora_rank": spec.lora_rank or _LORA_RANK}]
    if spec.learner == "deepspeed":  # only ZeRO-3 moves the gradients too
        savings += [{"cpu_offload": True}, {"zero_stage": 3}]
    if gpus.ranks == 1 and not (spec.samplers or spec.cpu_offload):  # with LoRA, these two share one model
        engines = {"learner": "torch", "sampler": "transformers", "cpu_offload": False}
        savings.append(engines | {"parallel_episodes": min(spec.parallel_episodes, 8)})
    return savings


def cheapest_keys(spec: RunSpec, shape: Shape, gpus: Gpus, keep_results: bool) -> Keys | None:
    """Return keys with which the run fits, none of them needless, or None if no such keys are found."""
    keys: Keys = {}
    savings = _savings(spec, shape, gpus)
    for saving in [{}, *savings]:
        if keep_results and not saving.keys() <= EXECUTION_KEYS:
            continue
        keys |= saving
        if _fits(revise(spec, keys), shape, gpus):
            break
    else:
        return None
    for key in reversed([*keys]):
        others = {name: value for name, value in keys.items() if name != key}
        if _fits(revise(spec, others), shape, gpus):
            keys = others
    for saving in reversed(savings):  # a later key may have made room for a milder value of an earlier one
        if saving.keys() <= keys.keys() and _fits(revise(spec, keys | saving), shape, gpus):
            keys |= saving
    return keys


def ways_to_fit(spec: RunSpec, shape: Shape, gpus: Gpus) -> list[str]:
    """Return each way to make a run fit, as a sentence."""
    same_results, any_results = (cheapest_keys(spec, shape, gpus, keep) for keep in (True, False))
    ways = [f"It fits with {_with_effects(keys)}" for keys in (same_results, any_results) if keys]
    if spec.learner == "deepspeed":
        for ranks in [count for count in (2, 4, 8) if count > gpus.ranks]:
            keys = cheapest_keys(spec, shape, Gpus(gpus.gigabytes, ranks, True), keep_results=True)
            if keys is not None and keys != same_results and "cpu_offload" not in keys:
                ways.append(f"It fits on more cards, with {typed({'gpus': ranks + spec.samplers} | keys)}.")
                break
    return list(dict.fromkeys(ways)) or ["No keys are enough. Choose a smaller model or a shorter context."]


def typed(keys: Keys) -> str:
    return " ".join(f"{key}={value_text(value)}" for key, value in keys.items())


def _with_effects(keys: Keys) -> str:
    changing = [key for key in keys if key not in EXECUTION_KEYS]
    text = f"{typed(keys)}. "
    text += f"Results change with {', '.join(changing)}." if changing else "Results change only by rounding."
    if "cpu_offload" in keys:
        text += " cpu_offload is slow, and takes 16 bytes of RAM for each trained parameter."
    return text


def summary(spec: RunSpec, shape: Shape, gpus: Gpus) -> str:
    return (
        f"{spec.model} {verdict(spec, shape, gpus)} on {gpus.ranks} × {gpus.gigabytes:.3g} GB: "
        f"it needs about {peak(needs(spec, shape, gpus)) / GB:.1f} GB on each GPU."
    )


def refusal(spec: RunSpec, gpus: Gpus) -> str | None:
    """Return why a run is refused and what would help, or None if it may start."""
    shape = None if os.environ.get(OVERRULE, "") not in ("", "0") else shape_of(spec.model)
    if shape is None or verdict(spec, shape, gpus) != "cannot fit":
        return None
    lines = [f"{spec.env}: {summary(spec, shape, gpus)}", *ways_to_fit(spec, shape, gpus), HOW_TO_OVERRULE]
    return "\n  ".join(lines)


def _own_gpus(spec: RunSpec) -> Gpus | None:
    """Return the cards of the run that this process trains, or None on a CPU."""
    import torch

    if not torch.cuda.is_available():
        return None
    card = torch.cuda.get_device_properties(int(os.environ.get("LOCAL_RANK", "0")))
    ranks = int(os.environ.get("WORLD_SIZE", "1"))
    return Gpus(card.total_memory / GB, ranks, ranks > 1 or torch.cuda.device_count() > 1)


def check_fit(spec: RunSpec) -> None:
    """Refuse a run that cannot fit on this process's GPU. Call it after `claim_device`."""
    gpus = _own_gpus(spec)
    message = refusal(spec, gpus) if gpus else None
    if message:
        raise UserError(message)


def is_out_of_memory(error: BaseException | None) -> bool:
    """Return whether an error, or one that caused it, says that a GPU is full."""
    if error is None:
        return False
    return bool(_OUT_OF_MEMORY.search(f"{type(error).__name__} {error}")) or is_out_of_memory(error.__cause__)


@contextmanager
def explaining_out_of_memory(spec: RunSpec) -> Iterator[None]:
    """End a run whose GPU is full with the keys that would help, and not with a traceback."""
    try:
        yield
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        # A sampler process's error comes as a UserError, which also says what was saved.
        cause = error.__cause__ if is_out_of_memory(error.__cause__) else error
        said = str(cause) if isinstance(cause, UserError) else " ".join(str(cause).split())[:300]
        raise UserError("\n  ".join([f"the GPU ran out of memory: {said}", *_advice(spec)])) from None


def _advice(spec: RunSpec) -> list[str]:
    shape, gpus = shape_of(spec.model), _own_gpus(spec)
    if shape and gpus and not _fits(spec, shape, gpus):
        return ways_to_fit(spec, shape, gpus)
    # The estimate did not foresee it, and so cannot say how much is enough.
    cache = "kv_cache_gb" if spec.sampler == "vllm" else "parallel_episodes"
    keys = ["a lower micro_batch_tokens", f"a lower {cache}"]
    if spec.needs_reference and not (spec.offload_reference or spec.lora_rank):
        keys.append("offload_reference=true")
    if not spec.gradient_checkpointing:
        keys.append("gradient_checkpointing=true")
    lines = [
        "See with nvidia-smi whether another process holds memory.",
        f"These save memory and change results only by rounding, the cheapest first: {', '.join(keys)}.",
    ]
    if not spec.lora_rank:
        lines.append(f"lora_rank={_LORA_RANK} saves the most, and changes results.")
    return lines
