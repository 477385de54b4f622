"""What a trial's measurements say about the node."""

from dataclasses import dataclass

from freshper.errors import UserError
from freshper.runs.folder import MetricsRow

_LEAST_KL = 0.01
_MOST_LOGPROB_ERROR = 0.1  # bfloat16's rounding gives about 0.03, and a wrong mask or stale weights over 1
_MOST_GRADIENT_ERROR = 0.25
_CLEARLY_FASTER = 1.1


@dataclass(frozen=True)
class Findings:
    rows: list[MetricsRow]
    resuming: str
    speeds: dict[str, float]
    """Each sampler's tokens a second."""
    logprob_error: float
    gradient_error: float
    """How far the fast update's gradient is from the plain one's, as a share of that one's length."""


def judge(findings: Findings) -> None:
    """The trainer itself stops at a wide log-prob gap. A narrow one counts only if the weights moved."""
    rows = findings.rows
    for row in rows[1:]:
        if not row["grad_norm"] > 0:
            raise UserError(f"the gradient of iteration {row['iteration']} is 0, so nothing was trained.")
    if (moved := rows[1]["replay_kl"]) < _LEAST_KL:
        raise UserError(
            f"the first update hardly changed the policy (a KL of {moved:.2g}), "
            "so the log-prob gap says nothing about the weight sync."
        )
    if not rows[-1]["drift"] < _MOST_LOGPROB_ERROR:
        raise UserError(
            f"the last iteration began with other weights than the one before ended with: log-probs differ "
            f"by {rows[-1]['drift']:.2g}. Do not rely on checkpoints with these versions of the engines."
        )
    if not (findings.logprob_error < _MOST_LOGPROB_ERROR and findings.gradient_error < _MOST_GRADIENT_ERROR):
        raise UserError(
            "the fast update differs from the plain one by more than rounding. Set fast_kernels=false."
        )


def figures(findings: Findings) -> dict[str, str]:
    """Speeds are those of the second iteration, when all kernels have been used once."""
    first, second, last = findings.rows[1:]

    def speed(total: str, phase: str) -> str:
        return f"{(second[total] - first[total]) / second[phase]:,.0f}"

    memory = f"{max(second['memory_node_gb'], last['memory_node_gb']):.1f} GB of RAM"
    if "memory_gpu_used_gb" in last:
        fullest = max(second["memory_gpu_used_gb"], last["memory_gpu_used_gb"])
        memory = f"{fullest:.1f} GB on the fullest GPU, {memory}"
    vllm, own = findings.speeds["vllm"], findings.speeds["transformers"]
    advice = "use sampler=transformers" if own > _CLEARLY_FASTER * vllm else "use sampler=vllm"
    return {
        "log-prob gap": f"{first['logprob_gap']:.3f} at first, {last['logprob_gap']:.3f} after training",
        "gradient norm": f"{second['grad_norm']:.3g}",
        "peak memory": memory,
        "tokens a second": (
            f"{speed('tokens', 'time_collect')} sampled, {speed('tokens_trained', 'time_update')} trained"
        ),
        "fast update": (
            f"log-probs differ from the plain update's by {findings.logprob_error:.3f}, "
            f"and the gradient by {findings.gradient_error:.1%}"
        ),
        "samplers": f"{vllm:,.0f} tokens a second with vllm, {own:,.0f} with transformers: {advice}",
        "resuming": findings.resuming,
    }
