"""Which of reasoning-gym's tasks are offered, and how an answer to each is judged.

Some of its scorers run the answer as Python, and some give full marks to wrong answers. So a task is listed
only after its source was read, for the one release that `VERSION` names, and only full marks count.
"""

import re
from collections.abc import Mapping
from typing import Any

VERSION = "0.1.25"
MAX_ANSWER_LENGTH = 20_000

# These have one right text. It is compared here, and no reply reaches reasoning-gym.
COMPARED = frozenset(
    """ab aiw arc_1d base_conversion basic_arithmetic bf binary_alternation binary_matrix caesar_cipher
    count_bits count_primes course_schedule dice futoshiki game_of_life_halting gcd gsm_symbolic
    largest_island lcm leg_counting letter_counting letter_jumble mahjong_puzzle manipulate_matrix maze
    mini_sudoku modulo_grid number_filtering number_sequence path_star prime_factorization rotate_matrix
    rotten_oranges simple_equations simple_geometry spell_backward spiral_matrix string_insertion
    string_manipulation string_splitting string_synthesis sudoku syllogism word_sequence_reversal""".split()  # noqa: SIM905
)
# Their scorers read the answer with string methods, regular expressions, json, Decimal or numpy.loadtxt.
SCORED = frozenset(
    """arc_agi bitwise_arithmetic chain_sum circuit_logic color_cube_rotation cryptarithm decimal_arithmetic
    decimal_chain_sum emoji_mystery family_relationships figlet_font graph_color group_anagrams jugs
    knights_knaves needle_haystack palindrome_generation palindrome_partitioning pool_matrix power_function
    products rectangle_count self_reference shortest_path tower_of_hanoi tsumego
    word_sorting zebra_puzzles""".split()  # noqa: SIM905
)
# Only an answer of these characters goes to the scorer.
GUARDED = {
    "countdown": re.compile(r"(?!.*(\*\*|//))[0-9+\-*/() ]{1,200}"),  # it is evaluated: no name, no power
    # These skip whatever they do not know, and so would pay for a hedge.
    "kakurasu": re.compile(r"[01\s]+"),
    "quantum_lock": re.compile(r"[A-Ca-c\s,→>-]+"),
    "sokoban": re.compile(r"[UDLR\s]+"),
    "survo": re.compile(r"[0-9\s]+"),
}
TASKS = COMPARED | SCORED | GUARDED.keys()


def is_right(task: str, dataset: Any, entry: Mapping[str, Any], answer: str) -> bool:
    if len(answer) > MAX_ANSWER_LENGTH:
        return False
    if task in COMPARED:
        return _words_by_line(answer) == _words_by_line(entry["answer"])
    if task in SCORED or GUARDED[task].fullmatch(answer):
        return bool(dataset.score_answer(answer, entry) >= 1)
    return False


def _words_by_line(text: str) -> list[list[str]]:
    return [line.split() for line in text.splitlines() if line.strip()]
