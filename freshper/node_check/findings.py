"""What a trial's metrics say about the node."""

from collections.abc import Sequence

from freshper.errors import UserError
from freshper.runs.folder import MetricsRow

_LEAST_KL = 0.01


def judge(rows: Sequence[MetricsRow]) -> None:
    """The trainer itself stops at a wide log-prob gap. A narrow one counts only if the weights moved."""
    for row in rows[1:]:
        if not row["grad_norm"] > 0:
            raise UserError(f"the gradient of iteration {row['iteration']} is 0, so nothing was trained.")
    if (moved := rows[1]["replay_kl"]) < _LEAST_KL:
        raise UserError(
            f"the first update hardly changed the policy (a KL of {moved:.2g}), "
            "so the log-prob gap says nothing about the weight sync."
        )


def figures(rows: Sequence[MetricsRow]) -> dict[str, str]:
    """Speeds are those of the last iteration, when kernels have been compiled."""
    before, last = rows[-2:]

    def speed(total: str, phase: str) -> str:
        return f"{(last[total] - before[total]) / last[phase]:,.0f}"

    memory = f"{last['memory_node_gb']:.1f} GB of RAM"
    if "memory_gpu_used_gb" in last:
        memory = f"{last['memory_gpu_used_gb']:.1f} GB on the fullest GPU, {memory}"
    return {
        "log-prob gap": f"{rows[1]['logprob_gap']:.3f} at first, {last['logprob_gap']:.3f} after training",
        "gradient norm": f"{last['grad_norm']:.3g}",
        "peak memory": memory,
        "tokens a second": (
            f"{speed('tokens', 'time_collect')} sampled, {speed('tokens_trained', 'time_update')} trained"
        ),
    }
