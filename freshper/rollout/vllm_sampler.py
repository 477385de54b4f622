"""A sampler with one vLLM engine for each rank, inside the trainer's process."""

import logging
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import torch
from PIL.Image import Image

from freshper.config.spec import RunSpec
from freshper.errors import UserError
from freshper.policy.lora import Lora
from freshper.policy.source import ModelSource
from freshper.policy.vision import QwenVision, from_png
from freshper.rollout.sampler import Completion, Request, Stopping, Weights

# vLLM reads these as it is imported.
os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
os.environ.setdefault("VLLM_LOGGING_LEVEL", "ERROR")
os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"

from vllm import LLM, SamplingParams, envs
from vllm.v1.engine.detokenizer import IncrementalDetokenizer


class VllmSampler:
    def __init__(self, source: ModelSource, stopping: Stopping, spec: RunSpec) -> None:
        self.vision = source.vision
        self.stopping = stopping
        self.temperature = spec.temperature
        self.on_gpu = torch.cuda.is_available()
        self.asleep = False
        self._episodes: dict[str, int] = {}  # of the requests under way, by vLLM's id
        vision_options = {}
        if self.vision:
            vision_options = {
                "limit_mm_per_prompt": {"image": spec.rules["max_turns"] * 4, "video": 0},
                "mm_processor_kwargs": self.vision.processor_options,
                "skip_mm_profiling": True,
            }
        if self.on_gpu:
            os.environ["VLLM_CACHE_ROOT"] = str(cache_folder(Path(envs.VLLM_CACHE_ROOT)))
        with _llvmlite_hidden():
            self.llm = LLM(
                str(source.base),
                dtype=spec.dtype,
                max_model_len=spec.context,
                max_num_seqs=spec.parallel_episodes,
                kv_cache_memory_bytes=int(spec.kv_cache_gb * 2**30),
                gpu_memory_utilization=0.05,  # only a start-up check, once the cache's size is given
                distributed_executor_backend="external_launcher",
                generation_config="vllm",  # not the model's own top-k or repetition penalty
                logprobs_mode="processed_logprobs",  # with the temperature applied
                enable_prefix_caching=True,
                enable_chunked_prefill=self.on_gpu,  # on a CPU it crashes with seeded requests
                enable_sleep_mode=self.on_gpu,
                enforce_eager=not self.on_gpu,
                seed=0,
                use_tqdm_on_load=False,
                **vision_options,
            )
        # An adapter is merged into the weights, so that vLLM needs no LoRA kernels and samples at full speed.
        self.lora = Lora.of(spec)
        if self.lora or source.adapter:
            network = source.load_network(getattr(torch, spec.dtype)).requires_grad_(False)
            weights = network.named_parameters(remove_duplicate=False)
            if self.lora:
                self._base = list(weights)  # in host memory
            else:
                self.load_weights(weights)

    @contextmanager
    def running_batch(self, episodes: int) -> Iterator[Self]:
        """Open the engine's own batch, which always has room for `parallel_episodes`."""
        try:
            yield self
        finally:
            self.llm.llm_engine.abort_request(list(self._episodes))  # any that an error left
            self._episodes.clear()

    def add(self, request: Request) -> None:
        [request_id] = self.llm.enqueue([self._prompt(request)], self._params(request), use_tqdm=False)
        self._episodes[request_id.partition("-")[0]] = request.episode  # outputs lack the id's random suffix
        if self.stopping.strings:
            state = self.llm.llm_engine.output_processor.request_states[request_id]
            state.detokenizer = _StopStringChecker(self.stopping)

    def advance(self) -> dict[int, Completion]:
        ended = (output for output in self.llm.llm_engine.step() if output.finished)
        return {self._episodes.pop(output.request_id): _completion(output) for output in ended}

    def forget(self, episode: int) -> None:
        """vLLM's prefix cache drops by itself what is no longer asked for."""

    def load_weights(self, weights: Weights) -> None:
        if self.asleep:
            torch.cuda.empty_cache()
            self.llm.wake_up()
            self.asleep = False
        if self.lora:
            weights = self.lora.merged_weights(self._base, dict(weights))
        with _missing_weights_refused():
            self.llm.collective_rpc("reload_weights", kwargs={"weights_iterator": iter(weights)})
        if not self.llm.reset_prefix_cache():
            raise UserError(
                "sampler: vLLM could not empty its prefix cache, and would go on sampling from what the old "
                "weights computed. Use sampler=transformers."
            )
        self.llm.reset_mm_cache()
        self.llm.llm_engine.reset_encoder_cache()

    def sleep(self) -> None:
        if self.on_gpu and not self.asleep:
            self.llm.sleep(level=2)  # drops the weights too; new ones come before the next episode
            self.asleep = True

    def close(self) -> None:
        self.llm.llm_engine.engine_core.shutdown()  # left until exit, it fails on the closed group

    def _params(self, request: Request) -> SamplingParams:
        return SamplingParams(
            temperature=self.temperature if request.temperature is None else request.temperature,
            max_tokens=request.max_tokens,
            seed=request.seed,
            stop_token_ids=sorted(self.stopping.tokens),
            ignore_eos=True,  # the stop tokens alone decide
            logprobs=0,
            flat_logprobs=True,
            detokenize=False,
            skip_clone=True,
        )

    def _prompt(self, request: Request) -> dict[str, Any]:
        tokens = list(request.tokens)
        if not request.images:
            return {"prompt_token_ids": tokens}
        return {
            "prompt_token_ids": self._collapse_images(tokens, request.images),
            "multi_modal_data": {"image": [self._image(png) for png in request.images]},
        }

    def _collapse_images(self, tokens: list[int], images: Sequence[bytes]) -> list[int]:
        """Replace each picture's tokens with one placeholder, which vLLM expands again itself."""
        assert self.vision is not None
        placeholder, done = self.vision.placeholder, 0
        for png in images:
            image_tokens = self.vision.process(png).tokens
            start = tokens.index(placeholder, done) - image_tokens.index(placeholder)
            tokens[start : start + len(image_tokens)] = [placeholder]
            done = start + 1
        return tokens

    def _image(self, png: bytes) -> Image:
        if not isinstance(self.vision, QwenVision):
            return from_png(png)
        from qwen_vl_utils import fetch_image

        # Resized here, with Pillow as in the learner: vLLM's own resizing gives slightly other pixels.
        processor = self.vision.processor
        limits = {"min_pixels": processor.size["shortest_edge"], "max_pixels": processor.size["longest_edge"]}
        return fetch_image({"image": from_png(png)} | limits, image_patch_size=processor.patch_size)


class _StopStringChecker(IncrementalDetokenizer):
    """A stand-in for vLLM's detokenizer, which would decode every token twice to find a stop string."""

    def __init__(self, stopping: Stopping) -> None:
        super().__init__()
        self._stopping = stopping

    def update(self, new_token_ids: list[int], stop_terminated: bool) -> str | None:
        """Take a step's new tokens, and return a reason to stop if there is one."""
        for token in new_token_ids:
            self.token_ids.append(token)
            if self._stopping.ends(self.token_ids):
                return "stop"
        return None


def _completion(output: Any) -> Completion:
    [reply] = output.outputs
    # The sampled token's log-prob comes first among those of its position.
    logprobs = [reply.logprobs.logprobs[start] for start in reply.logprobs.start_indices]
    return Completion(list(reply.token_ids), logprobs)


def cache_folder(root: Path) -> Path:
    """Return a folder for the code that vLLM compiles for this kind of GPU and this device number.

    vLLM itself files that code by global rank, and so could load it on another device.
    """
    major, minor = torch.cuda.get_device_capability()
    return root / f"sm{major}{minor}-device{torch.cuda.current_device()}"


@contextmanager
def _missing_weights_refused() -> Iterator[None]:
    """Turn vLLM's warning of weights that it did not load into an error.

    It would go on with stale weights or, after a sleep, with whatever the memory holds.
    """
    logger = logging.getLogger("vllm.model_executor.model_loader.reload.inplace")
    missing = []

    def note(record: logging.LogRecord) -> bool:
        if "not loaded" in record.getMessage():
            missing.append(record.getMessage())
        return True

    logger.setLevel(min(logger.getEffectiveLevel(), logging.WARNING))
    logger.addFilter(note)
    try:
        yield
    finally:
        logger.removeFilter(note)
    if missing:
        raise UserError(
            f"sampler: vLLM did not take all of the learner's weights. It says: {missing[0]:.400}. "
            "Use sampler=transformers for this model."
        )


@contextmanager
def _llvmlite_hidden() -> Iterator[None]:
    """Hide a module that BM25 loads. On a CPU, vLLM searches all modules as it starts, and trips over it."""
    name = "llvmlite.binding.ffi"
    module = sys.modules.pop(name, None)
    try:
        yield
    finally:
        if module:
            sys.modules[name] = module
