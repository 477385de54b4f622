"""Every claim, with its arms, measure and margin. They were fixed before the reported runs."""

from math import log

from freshper.analysis import effects
from freshper.analysis.effects import against, buffer_size, importance_weights, over_conditions, saving
from freshper.analysis.measures import early_mean, final, late_fall, log_surprisal, mean, peak
from freshper.analysis.staleness import ess_exponent, kl_exponent
from freshper.analysis.study import Setting
from freshper.analysis.verdicts import Allowed, Claim, ClaimPart, contrasted, pooled
from freshper.results.looks import usual_style

MARGIN = 0.05  # of the success rate
ABOVE, BELOW = Allowed(low=0), Allowed(high=0)
NOT_BELOW, NOT_ABOVE = Allowed(low=-MARGIN), Allowed(high=MARGIN)
LINEAR = Allowed(0.75, 1.25)  # nearer to proportional than to a square root

PAPER, OURS = "Ma et al., FreshPER", "Controls and the automatic τ"
FIFO, RTPG, SAVING = "Arnal et al., FIFO replay", "RT-PG", "Buckman, saving against streaming"
DECAY = "When decay matters"
CONDITIONS = "at τ = ∞ and another τ, with a sweep of iterations, capacity or replay_updates"
WINDOWS = "rtpg with a sweep of window"
CORNERS = "fifo with a sweep of capacity and replay_ratio"


def _final_gap(method: str, other: str, allowed: Allowed) -> list[ClaimPart]:
    effect = f"Final success, {usual_style(method).title} − {usual_style(other).title}"
    return [ClaimPart(effect, allowed, pooled(against(method, other)))]


def _is_slippery(setting: Setting) -> bool:
    return setting.swept.get("rules.slippery") == "true"


def _is_not_slippery(setting: Setting) -> bool:
    return not _is_slippery(setting)


def _is_vision(setting: Setting) -> bool:
    return setting.run["figure"] == "vision"


def _is_firm(setting: Setting) -> bool:
    return setting.swept.get("rules.slippery") == "false"


_GAIN = against("freshper", "on_policy")

CLAIMS = [
    Claim(
        key="P1",
        source=PAPER,
        statement="FreshPER beats on-policy training",
        needs="freshper and on_policy",
        parts=_final_gap("freshper", "on_policy", ABOVE),
        reported="a higher peak in all seven main settings",
    ),
    Claim(
        key="P2",
        source=PAPER,
        statement="PER without decay does worse than on-policy training",
        needs="per and on_policy",
        parts=_final_gap("per", "on_policy", BELOW),
        reported="a lower peak in all seven main settings",
    ),
    Claim(
        key="P3",
        source=PAPER,
        statement="The best τ depends on the task",
        needs="freshper at the same two or more τ in two settings",
        parts=[
            ClaimPart(
                "Final success lost by one τ for all",
                Allowed(0, negligible=MARGIN),
                effects.regret_of_one_tau,
            )
        ],
        reported="of 500, 1000 and 1500, the best is 500 on Sokoban Simple and 1000 on FrozenLake",
    ),
    Claim(
        key="P4",
        source=PAPER,
        statement="Importance weights steady late training without raising the peak",
        needs="freshper and freshper_is at one τ",
        parts=[
            ClaimPart("Late fall, with − without weights", BELOW, pooled(importance_weights(late_fall))),
            ClaimPart("Peak success, with − without weights", NOT_ABOVE, pooled(importance_weights(peak))),
        ],
        reported="peaks of 0.281 with and 0.266 without, on FrozenLake",
    ),
    Claim(
        key="P5",
        source=PAPER,
        statement="The gain grows with difficulty",
        needs="freshper and on_policy, in a control setting and in another",
        parts=[
            ClaimPart(
                "Final gain, main − control settings",
                ABOVE,
                contrasted(_GAIN, lambda setting: not setting.is_control, lambda setting: setting.is_control),
            )
        ],
        reported="no gain on its easy controls, GSM8K and CliffWalking",
    ),
    Claim(
        key="P6",
        source=PAPER,
        statement="The gain holds for vision",
        needs="freshper and on_policy in a vision setting",
        parts=[ClaimPart("Final success, FreshPER − On-policy", ABOVE, pooled(_GAIN, _is_vision))],
        reported="a higher peak in both vision settings",
    ),
    Claim(
        key="P7",
        source=PAPER,
        statement="KL grows linearly with age, and ESS falls exponentially",
        needs="freshper, run long enough to replay several ages",
        parts=[
            ClaimPart("Power of age in KL", LINEAR, pooled(effects.freshper_alone(kl_exponent))),
            ClaimPart("Power of age in −ln ESS/n", LINEAR, pooled(effects.freshper_alone(ess_exponent))),
        ],
        reported="an assumption of its theory",
    ),
    Claim(
        key="C1",
        source=OURS,
        statement="FreshPER beats as many updates on the fresh batch",
        needs="freshper and epochs",
        parts=_final_gap("freshper", "epochs", ABOVE),
    ),
    Claim(
        key="C2",
        source=OURS,
        statement="FreshPER beats uniform replay",
        needs="freshper and uniform",
        parts=_final_gap("freshper", "uniform", ABOVE),
    ),
    Claim(
        key="A1",
        source=OURS,
        statement="The automatic τ matches the default τ",
        needs="freshper_auto and freshper",
        parts=_final_gap("freshper_auto", "freshper", NOT_BELOW),
    ),
    Claim(
        key="A2",
        source=OURS,
        statement="The automatic τ matches the best-of-grid τ, picked on these same runs",
        needs="freshper_auto, and freshper at two or more τ",
        parts=[
            ClaimPart(
                "Final success, auto − best of grid", NOT_BELOW, pooled(effects.automatic_against_best_tau)
            )
        ],
    ),
    Claim(
        key="A3",
        source=OURS,
        statement="The automatic τ beats as many updates on the fresh batch",
        needs="freshper_auto and epochs",
        parts=_final_gap("freshper_auto", "epochs", ABOVE),
    ),
    Claim(
        key="D1",
        source=DECAY,
        statement="Decay helps where replayed data is oldest",
        needs=f"freshper {CONDITIONS}",
        parts=[ClaimPart("Final success, decay − none", ABOVE, over_conditions(effects.decay_when_oldest))],
    ),
    Claim(
        key="D2",
        source=DECAY,
        statement="Decay helps more where replayed data is older",
        needs=f"freshper {CONDITIONS}",
        parts=[
            ClaimPart("Gain from decay, oldest − youngest", ABOVE, over_conditions(effects.decay_with_age))
        ],
    ),
    Claim(
        key="D3",
        source=DECAY,
        statement="The automatic τ matches the default τ where replayed data is oldest",
        needs=f"freshper_auto, and freshper {CONDITIONS}",
        parts=[
            ClaimPart(
                "Final success, auto − default τ", NOT_BELOW, over_conditions(effects.automatic_when_oldest)
            )
        ],
    ),
    Claim(
        key="F1",
        source=FIFO,
        statement="FIFO replay gets more from the same compute",
        needs="fifo and on_policy",
        parts=[
            ClaimPart(
                "Success at equal compute, FIFO − On-policy", ABOVE, pooled(effects.fifo_at_equal_compute)
            )
        ],
        reported="up to 40% less compute at equal accuracy, with Qwen2.5-7B",
    ),
    Claim(
        key="F2",
        source=FIFO,
        statement="FIFO replay preserves entropy",
        needs="fifo and on_policy",
        parts=[
            ClaimPart(
                "ln final surprisal, FIFO − On-policy",
                Allowed(low=log(0.8)),
                pooled(against("fifo", "on_policy", log_surprisal)),
            )
        ],
    ),
    Claim(
        key="F3",
        source=FIFO,
        statement="A larger buffer is slower but steadier",
        needs="fifo with a sweep of capacity",
        parts=[
            ClaimPart("Early success, largest − smallest", BELOW, pooled(buffer_size(early_mean))),
            ClaimPart("Late fall, largest − smallest", BELOW, pooled(buffer_size(late_fall))),
        ],
    ),
    Claim(
        key="F4",
        source=FIFO,
        statement="FIFO replay that generates while it trains gets more from the same device time",
        needs="fifo with samplers, and on_policy without",
        parts=[
            ClaimPart(
                "Success at equal device time, FIFO − On-policy", ABOVE, pooled(effects.asynchronous_fifo)
            )
        ],
        reported="up to 40% less compute at equal accuracy, with Qwen2.5-7B on eight GPUs",
    ),
    Claim(
        key="R1",
        source=RTPG,
        statement="A larger window learns from fewer episodes",
        needs=WINDOWS,
        parts=[ClaimPart("Mean success, largest − smallest", ABOVE, pooled(effects.window_size))],
        reported="so on Cart Pole, with a linear Gaussian policy",
    ),
    Claim(
        key="R2",
        source=RTPG,
        statement="Each further batch in the window adds less",
        needs=f"{WINDOWS}, of three or more sizes",
        parts=[ClaimPart("Gain per batch, first − last step", ABOVE, pooled(effects.window_returns))],
    ),
    Claim(
        key="R3",
        source=RTPG,
        statement="The power-mean correction beats naive reuse",
        needs="rtpg with adaptive and with naive coefficients",
        parts=[ClaimPart("Mean success, adaptive − naive", ABOVE, pooled(effects.correction))],
    ),
    Claim(
        key="S1",
        source=SAVING,
        statement="Saving needs less data than streaming, and more compute",
        needs=CORNERS,
        parts=[
            ClaimPart(
                "Mean success, saving − streaming",
                ABOVE,
                pooled(saving(mean), _is_not_slippery),
            ),
            ClaimPart(
                "Success at equal training, saving − streaming",
                BELOW,
                pooled(effects.saving_at_equal_training, _is_not_slippery),
            ),
        ],
    ),
    Claim(
        key="S2",
        source=SAVING,
        statement="Saving overfits lucky outcomes",
        needs=f"{CORNERS}, on slippery and on firm ice",
        parts=[
            ClaimPart(
                "Final success if slippery, saving − streaming", BELOW, pooled(saving(final), _is_slippery)
            ),
            ClaimPart(
                "The same gap, slippery − firm", BELOW, contrasted(saving(final), _is_slippery, _is_firm)
            ),
        ],
    ),
]
