"""Every claim, with its arms, measure and margin. They were fixed before the reported runs."""

from math import log

from freshper.analysis import effects
from freshper.analysis.effects import against, buffer_size, by_task, importance_weights, saving
from freshper.analysis.measures import early_mean, late_fall, log_surprisal, mean, peak
from freshper.analysis.staleness import ess_exponent, kl_exponent
from freshper.analysis.study import Setting
from freshper.analysis.verdicts import Allowed, Claim, contrasted, pooled
from freshper.results.looks import usual_style

MARGIN = 0.05  # of the success rate
ABOVE, BELOW = Allowed(low=0), Allowed(high=0)
NOT_BELOW, NOT_ABOVE = Allowed(low=-MARGIN), Allowed(high=MARGIN)
LINEAR = Allowed(0.75, 1.25)  # nearer to proportional than to a square root

# A claim's source, by the letter of its key.
SOURCES = {"P": "Ma et al., FreshPER", "D": "When decay matters", "F": "Arnal et al., FIFO replay"}
SOURCES |= {"R": "RT-PG", "S": "Buckman, saving against streaming"}
SOURCES |= dict.fromkeys("CA", "Controls and the automatic τ")

# What a claim's source measured.
REPORTED = {
    "P1": "a higher peak in all seven main settings",
    "P2": "a lower peak in all seven main settings",
    "P3": "of 500, 1000 and 1500, the best is 500 on Sokoban Simple and 1000 on FrozenLake",
    "P4": "peaks of 0.281 with and 0.266 without, on FrozenLake",
    "P5": "no gain on its easy controls, GSM8K and CliffWalking",
    "P6": "a higher peak in both vision settings",
    "P7": "an assumption of its theory",
    "F1": "up to 40% less compute at equal accuracy, with Qwen2.5-7B",
    "F4": "up to 40% less compute at equal accuracy, with Qwen2.5-7B on eight GPUs",
    "R1": "so on Cart Pole, with a linear Gaussian policy",
}

_CONDITIONS = "freshper at τ = ∞ and another τ, with a sweep of iterations, capacity or replay_updates"
_CORNERS = "fifo with a sweep of capacity and replay_ratio"
_GAIN = (against, "freshper", "on_policy")


def _final_gap(key: str, statement: str, method: str, other: str, allowed: Allowed) -> Claim:
    """Return a claim about the final success of one method less that of another."""
    measure = f"Final success, {usual_style(method).title} − {usual_style(other).title}"
    parts = {measure: (allowed, pooled(against, method, other))}
    return Claim(key, statement, f"{method} and {other}", parts)


def _is_main(setting: Setting) -> bool:
    return not setting.is_control


def _is_vision(setting: Setting) -> bool:
    return setting.run["figure"] == "vision"


def _is_slippery(setting: Setting) -> bool | None:
    """Return None for a setting whose ice was not swept."""
    return {"true": True, "false": False}.get(setting.swept.get("rules.slippery", ""))


def _is_firm(setting: Setting) -> bool:
    return not _is_slippery(setting)


_FIFO_SURPRISAL = pooled(against, "fifo", "on_policy", log_surprisal)
_SAVING_FOR_TRAINING = pooled(effects.saving_for_training, among=_is_firm)

CLAIMS = [
    _final_gap("P1", "FreshPER beats on-policy training", "freshper", "on_policy", ABOVE),
    _final_gap("P2", "PER without decay does worse than on-policy training", "per", "on_policy", BELOW),
    Claim(
        "P3",
        "The best τ depends on the task",
        needs="freshper at the same two or more τ in two settings",
        parts={
            "Final success lost by one τ for all": (Allowed(0, negligible=MARGIN), effects.regret_of_one_tau)
        },
    ),
    Claim(
        "P4",
        "Importance weights steady late training without raising the peak",
        needs="freshper and freshper_is at one τ",
        parts={
            "Late fall, with − without weights": (BELOW, pooled(importance_weights, late_fall)),
            "Peak success, with − without weights": (NOT_ABOVE, pooled(importance_weights, peak)),
        },
    ),
    Claim(
        "P5",
        "The gain grows with difficulty",
        needs="freshper and on_policy, in a control setting and in another",
        parts={"Final gain, main − control settings": (ABOVE, contrasted(*_GAIN, side=_is_main))},
    ),
    Claim(
        "P6",
        "The gain holds for vision",
        needs="freshper and on_policy in a vision setting",
        parts={"Final success, FreshPER − On-policy": (ABOVE, pooled(*_GAIN, among=_is_vision))},
    ),
    Claim(
        "P7",
        "KL grows linearly with age, and ESS falls exponentially",
        needs="freshper, run long enough to replay several ages",
        parts={
            "Power of age in KL": (LINEAR, pooled(effects.freshper_alone, kl_exponent)),
            "Power of age in −ln ESS/n": (LINEAR, pooled(effects.freshper_alone, ess_exponent)),
        },
    ),
    _final_gap("C1", "FreshPER beats as many updates on the fresh batch", "freshper", "epochs", ABOVE),
    _final_gap("C2", "FreshPER beats uniform replay", "freshper", "uniform", ABOVE),
    _final_gap("A1", "The automatic τ matches the default τ", "freshper_auto", "freshper", NOT_BELOW),
    Claim(
        "A2",
        "The automatic τ matches the best-of-grid τ, picked on these same runs",
        needs="freshper_auto, and freshper at two or more τ",
        parts={"Final success, auto − best of grid": (NOT_BELOW, pooled(effects.automatic_against_best))},
    ),
    _final_gap(
        "A3", "The automatic τ beats as many updates on the fresh batch", "freshper_auto", "epochs", ABOVE
    ),
    Claim(
        "D1",
        "Decay helps where replayed data is oldest",
        needs=_CONDITIONS,
        parts={"Final success, decay − none": (ABOVE, by_task(effects.decay_when_oldest))},
    ),
    Claim(
        "D2",
        "Decay helps more where replayed data is older",
        needs=_CONDITIONS,
        parts={"Gain from decay, oldest − youngest": (ABOVE, by_task(effects.decay_with_age))},
    ),
    Claim(
        "D3",
        "The automatic τ matches the default τ where replayed data is oldest",
        needs=f"freshper_auto, and {_CONDITIONS}",
        parts={"Final success, auto − default τ": (NOT_BELOW, by_task(effects.automatic_when_oldest))},
    ),
    Claim(
        "F1",
        "FIFO replay gets more from the same compute",
        needs="fifo and on_policy",
        parts={"Success at equal compute, FIFO − On-policy": (ABOVE, pooled(effects.fifo_for_compute))},
    ),
    Claim(
        "F2",
        "FIFO replay preserves entropy",
        needs="fifo and on_policy",
        parts={"ln final surprisal, FIFO − On-policy": (Allowed(low=log(0.8)), _FIFO_SURPRISAL)},
    ),
    Claim(
        "F3",
        "A larger buffer is slower but steadier",
        needs="fifo with a sweep of capacity",
        parts={
            "Early success, largest − smallest": (BELOW, pooled(buffer_size, early_mean)),
            "Late fall, largest − smallest": (BELOW, pooled(buffer_size, late_fall)),
        },
    ),
    Claim(
        "F4",
        "FIFO replay that generates while it trains gets more from the same device time",
        needs="fifo with samplers, and on_policy without",
        parts={"Success at equal device time, FIFO − On-policy": (ABOVE, pooled(effects.asynchronous_fifo))},
    ),
    Claim(
        "R1",
        "A larger window learns from fewer episodes",
        needs="rtpg with a sweep of window",
        parts={"Mean success, largest − smallest": (ABOVE, pooled(effects.window_size))},
    ),
    Claim(
        "R2",
        "Each further batch in the window adds less",
        needs="rtpg with a sweep of window, of three or more sizes",
        parts={"Gain per batch, first − last step": (ABOVE, pooled(effects.window_returns))},
    ),
    Claim(
        "R3",
        "The power-mean correction beats naive reuse",
        needs="rtpg with adaptive and with naive coefficients",
        parts={"Mean success, adaptive − naive": (ABOVE, pooled(effects.correction))},
    ),
    Claim(
        "S1",
        "Saving needs less data than streaming, and more compute",
        needs=_CORNERS,
        parts={
            "Mean success, saving − streaming": (ABOVE, pooled(saving, mean, among=_is_firm)),
            "Success at equal training, saving − streaming": (BELOW, _SAVING_FOR_TRAINING),
        },
    ),
    Claim(
        "S2",
        "Saving overfits lucky outcomes",
        needs=f"{_CORNERS}, on slippery and on firm ice",
        parts={
            "Final success if slippery, saving − streaming": (BELOW, pooled(saving, among=_is_slippery)),
            "The same gap, slippery − firm": (BELOW, contrasted(saving, side=_is_slippery)),
        },
    ),
]
