"""The figures of Ma et al. (arXiv 2604.16918), for reference. Each is the peak of one seed."""

from typing import NamedTuple

THREE_METHODS = ("on_policy", "per", "freshper")
# Where it ran its two ablations, and at which τ.
TAU_SETTINGS, TAUS = ("sokoban_simple", "frozenlake"), (500, 1000, 1500)
WEIGHTS_SETTINGS, WEIGHTS_TAU = ("frozenlake",), 500


class Reported(NamedTuple):
    title: str
    model: str
    iterations: int
    measure: str  # the column of curves.csv that measures the same
    peaks: tuple[float, float, float]  # of THREE_METHODS

    @property
    def relative_gain(self) -> float | None:
        on_policy, _, freshper = self.peaks
        return freshper / on_policy - 1 if on_policy > 0 else None


REPORTED = {
    "nq_search": Reported("NQ Search", "Qwen2.5-7B", 300, "lenient_match", (0.508, 0.336, 0.742)),
    "aime": Reported("AIME", "Qwen2.5-7B", 400, "success", (0.205, 0.168, 0.242)),
    "sokoban_simple": Reported("Sokoban Simple", "Qwen2.5-0.5B", 400, "score", (0.493, -0.907, 2.304)),
    "sokoban_hard": Reported("Sokoban Hard", "Qwen2.5-0.5B", 400, "score", (-0.842, -0.847, -0.512)),
    "frozenlake": Reported("FrozenLake", "Qwen2.5-0.5B", 400, "success", (0.297, 0.281, 0.305)),
    "frozenlake_vlm": Reported("FrozenLake (vision)", "Qwen2.5-VL-3B", 100, "success", (0.270, 0.250, 0.630)),
    "geoqa": Reported("GeoQA", "Qwen2.5-VL-3B", 100, "success", (0.475, 0.447, 0.481)),
}
DIFFERENCE_IN_SCALE = (
    "The paper trains pretrained Qwen2.5 models of 0.5 to 7 billion parameters, and gives the peak of one "
    "seed. Its figures are references, and none was measured here. A verdict holds for this study's "
    "policies and problems alone."
)
