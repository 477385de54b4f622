"""Cross a new lake each episode without falling into a hole. Shown as text or as a picture."""

import random
from copy import copy
from functools import cache

from gymnasium.envs.toy_text.frozen_lake import FrozenLakeEnv
from PIL import Image, ImageDraw
from pydantic import Field

from freshper.envs.base import Observation
from freshper.envs.grid import HOW_TO_MOVE, GridRules, GymnasiumGrid

_TEXT_LEGEND = "Symbols: P you, _ ice, O hole, G goal."
_PICTURE_LEGEND = "In the picture you are the red disc, the goal is green, holes are black and ice is white."
_COLOURS = {"_": "#ffffff", "O": "#101820", "G": "#00a050", "P": "#e02020"}


class FrozenLakeRules(GridRules):
    size: int = Field(4, ge=3, le=16)
    """The side of the square lake, in cells."""
    hole_chance: float = Field(0.2, ge=0, lt=1)
    """The chance that a cell is a hole. Only lakes with a path that fits the turn limit are played."""
    slippery: bool = False
    """Whether a move goes ahead or to either side, with a chance of a third each."""
    cell_pixels: int | None = Field(None, ge=4, le=256)
    """The side of a cell in pixels. If it is set, a picture of the lake replaces the text of the map."""


class FrozenLake(GymnasiumGrid[FrozenLakeRules]):
    rules_type = FrozenLakeRules
    actions = ("Left", "Down", "Right", "Up")

    def __init__(self, rules: FrozenLakeRules) -> None:
        super().__init__(rules)
        task = "Cross the frozen lake to the goal, and avoid the holes."
        if rules.slippery:
            task += " The ice is slippery: you may slide to either side instead."
        legend = _PICTURE_LEGEND if self.shows_images else _TEXT_LEGEND
        self.instructions = f"{task}\n{legend}\n{HOW_TO_MOVE}"

    @property
    def shows_images(self) -> bool:
        return self.rules.cell_pixels is not None

    def set_up(self, rng: random.Random) -> bool:
        size = self.rules.size
        cells = ["O" if rng.random() < self.rules.hole_chance else "_" for _ in range(size * size)]
        self.player, goal = rng.sample(range(size * size), 2)
        cells[self.player], cells[goal] = "_", "G"
        self.rows = ["".join(cells[start : start + size]) for start in range(0, len(cells), size)]
        self.rng = rng
        plan = self.plan()
        return plan is not None and len(plan) <= self.rules.max_turns

    def move(self, move: str) -> tuple[float, bool, bool]:
        outcomes = _open_ice(self.rules.size, self.rules.slippery)[self.player][self.actions.index(move)]
        if self.rules.slippery:
            self.rng = copy(self.rng)  # The board's own is shared with other episodes.
            outcomes = self.rng.choices(outcomes, weights=[chance for chance, *_ in outcomes])
        [(_, self.player, _, _)] = outcomes
        ground = self.ground(self.player)
        return float(ground == "G"), ground in "GO", ground == "G"

    def outcome(self, reward: float) -> str:
        return "and fell into a hole" if self.ground(self.player) == "O" else ""

    def observe(self, feedback: str) -> Observation:
        side = self.rules.cell_pixels
        if side is None:
            return super().observe(feedback)
        picture = Image.new("RGB", (side * self.rules.size,) * 2, _COLOURS["_"])
        pen = ImageDraw.Draw(picture)
        for row, symbols in enumerate(self.board().split("\n")):
            for column, symbol in enumerate(symbols):
                box = (column * side, row * side, (column + 1) * side - 1, (row + 1) * side - 1)
                shape = pen.ellipse if symbol == "P" else pen.rectangle
                shape(box, fill=_COLOURS[symbol], outline="#a8c0d0", width=side // 16)
        return Observation(f"{feedback}Turns left: {self.turns_left}\n", (picture,))


@cache
def _open_ice(size: int, slippery: bool) -> dict[int, dict[int, list[tuple[float, int, float, bool]]]]:
    """Return, by cell and action, each outcome's chance, next cell, reward and end of the episode."""
    # One table serves every lake, since holes only end an episode. The start cell S counts as ice.
    rows = ["S".ljust(size, "F")] + ["F" * size] * (size - 1)
    return FrozenLakeEnv(desc=rows, is_slippery=slippery).P
