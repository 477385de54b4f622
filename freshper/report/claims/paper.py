"""The figures of Ma et al. (arXiv 2604.16918), for reference. Each is the peak of one seed."""

from typing import NamedTuple

METHODS = ("on_policy", "per", "freshper")


class Reported(NamedTuple):
    model: str
    iterations: int
    measure: str  # the column of curves.csv that measures the same
    peaks: tuple[float, float, float]  # of METHODS


REPORTED = {
    "nq_search": Reported("Qwen2.5-7B", 300, "lenient_match", (0.508, 0.336, 0.742)),
    "aime": Reported("Qwen2.5-7B", 400, "success", (0.205, 0.168, 0.242)),
    "sokoban_simple": Reported("Qwen2.5-0.5B", 400, "score", (0.493, -0.907, 2.304)),
    "sokoban_hard": Reported("Qwen2.5-0.5B", 400, "score", (-0.842, -0.847, -0.512)),
    "frozenlake": Reported("Qwen2.5-0.5B", 400, "success", (0.297, 0.281, 0.305)),
    "frozenlake_vlm": Reported("Qwen2.5-VL-3B", 100, "success", (0.270, 0.250, 0.630)),
    "geoqa": Reported("Qwen2.5-VL-3B", 100, "success", (0.475, 0.447, 0.481)),
}
DIFFERENCE_IN_SCALE = (
    "The paper trains pretrained Qwen2.5 models of 0.5 to 7 billion parameters, and gives the peak of one "
    "seed. Its figures are references, and none was measured here. A verdict holds for this study's "
    "policies and problems alone."
)
