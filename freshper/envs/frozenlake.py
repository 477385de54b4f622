"""Cross a new lake each episode without falling into a hole. Shown as text or as a picture."""

import random
from copy import copy
from functools import cache

from gymnasium.envs.toy_text.frozen_lake import FrozenLakeEnv
from PIL import Image, ImageDraw
from pydantic import Field, NonNegativeFloat

from freshper.envs.base import Observation, Rules, Split
from freshper.envs.grid import HOW_TO_MOVE
from freshper.envs.toy_text import Outcome, ToyText, Transitions

_COLOURS = {"_": "#ffffff", "O": "#101820", "G": "#00a050", "P": "#e02020"}


class FrozenLakeRules(Rules):
    size: int = Field(4, ge=3, le=16)
    hole_chance: float = Field(0.2, ge=0, lt=1)
    slippery: bool = False
    cell_pixels: int | None = Field(None, ge=4, le=256, description="if set, a picture replaces the text")
    format_penalty: NonNegativeFloat = 0.15


class FrozenLake(ToyText[FrozenLakeRules]):
    rules_type = FrozenLakeRules
    actions = ("Left", "Down", "Right", "Up")

    def __init__(self, rules: FrozenLakeRules) -> None:
        super().__init__(rules)
        slips = " The ice is slippery: you may slide to either side instead." if rules.slippery else ""
        legend = (
            "In the picture you are the red disc, the goal is green, holes are black and ice is white."
            if self.shows_images
            else "Symbols: P you, _ ice, O hole, G goal."
        )
        self.instructions = f"Cross the frozen lake to the goal, and avoid the holes.{slips}\n{legend}\n"
        self.instructions += HOW_TO_MOVE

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

    def start(self, seed: int, split: Split) -> Observation:
        first = super().start(seed, split)
        if self.rules.slippery:
            self.rng = copy(self.rng)  # the board's own is shared with other episodes
        return first

    def outcome(self, action: int) -> Outcome:
        outcomes = _open_ice(self.rules.size, self.rules.slippery)[self.player][action]
        [(chance, state, _, _)] = (
            self.rng.choices(outcomes, [outcome[0] for outcome in outcomes])
            if self.rules.slippery
            else outcomes
        )
        return chance, state, float(self._ground(state) == "G"), self._ground(state) in "GO"

    def picture(self) -> Image.Image:
        side = self.rules.cell_pixels
        assert side is not None
        picture = Image.new("RGB", (side * self.rules.size,) * 2, _COLOURS["_"])
        pen = ImageDraw.Draw(picture)
        for row, symbols in enumerate(self.board().split("\n")):
            for column, symbol in enumerate(symbols):
                box = (column * side, row * side, (column + 1) * side - 1, (row + 1) * side - 1)
                shape = pen.ellipse if symbol == "P" else pen.rectangle
                shape(box, fill=_COLOURS[symbol], outline="#a8c0d0", width=side // 16)
        return picture


@cache
def _open_ice(size: int, slippery: bool) -> Transitions:
    """Holes and the goal only end an episode, so one table of moves serves every lake."""
    # Gymnasium wants a start cell, which its dynamics treat as ice.
    return FrozenLakeEnv(desc=["S".ljust(size, "F"), *["F" * size] * (size - 1)], is_slippery=slippery).P
