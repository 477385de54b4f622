"""Which differences between two specs can change a run's results."""

from typing import Any

# These decide where the work is done and how it is cut up. They change a result by rounding at most.
EXECUTION_KEYS = {
    *("zero_stage", "cpu_offload", "gradient_checkpointing", "micro_batch_tokens"),
    *("parallel_episodes", "kv_cache_gb", "threads", "device", "offload_reference"),
    *("samplers", "env_threads", "blas", "fast_kernels"),
}
_MAY_CHANGE = EXECUTION_KEYS | {
    *("label", "look", "swept", "checkpoint_every", "checkpoint_minutes", "max_logprob_gap", "trackers"),
    *("keep_iterations", "stop_patience", "accept_code_change", "sampler_timeout"),
}
_LONGEST = 200
_CONNECTION = {f"rules.retriever.{key}" for key in ("url", "timeout", "retries", "patience")}


def changes(stored: dict[str, Any], asked: dict[str, Any]) -> list[str]:
    old, new = (_flat({k: v for k, v in keys.items() if k not in _MAY_CHANGE}) for keys in (stored, asked))
    changed = [key for key in old | new if old.get(key) != new.get(key) and key not in _CONNECTION]
    return [f"{key}: {_short(old.get(key))} -> {_short(new.get(key))}" for key in changed]


def _short(value: object) -> str:
    """A template or a prompt would bury the other changes."""
    line = str(value).replace("\n", "\\n")
    return line if len(line) <= _LONGEST else f"{line[:_LONGEST]}…"


def _flat(values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        flat |= _flat(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat
