"""What the grid worlds share: four moves, the turn's text, and held-out boards."""

import random
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Hashable, Iterable
from functools import lru_cache
from typing import TypeVar

import numpy as np
from PIL.Image import Image

from freshper.envs.base import Env, Observation, R, Split, Step, split_of
from freshper.errors import UserError
from freshper.grading import last_answer

Cell = tuple[int, int]
MOVES: dict[str, Cell] = {"Up": (-1, 0), "Down": (1, 0), "Left": (0, -1), "Right": (0, 1)}
HOW_TO_MOVE = "Reply with one move: Up, Down, Left or Right, as in <answer>Right</answer>.\n"
_BOARD_DRAWS = 20_000
MAX_POSITIONS = 200_000

State = TypeVar("State", bound=Hashable)


class Grid(Env[R]):
    @abstractmethod
    def set_up(self, rng: random.Random) -> bool:
        """Lay out a board, in values that episodes can share. False if it turned out unusable."""

    @abstractmethod
    def move(self, move: str) -> tuple[float, bool, bool]:
        """Return the reward, whether the episode is over, and whether it is won."""

    @abstractmethod
    def board(self) -> str: ...

    @abstractmethod
    def plan(self) -> list[str] | None:
        """The fewest moves that win from here."""

    @classmethod
    def defines_success(cls, rules: R) -> bool:
        return True

    @property
    def board_draws(self) -> int:
        return _BOARD_DRAWS

    def picture(self) -> Image:
        raise NotImplementedError

    def belongs_to(self, split: Split) -> bool:
        return split == split_of(self.board())

    def start(self, seed: int, split: Split) -> Observation:
        if type(self).__module__.startswith("freshper."):
            vars(self).update(
                vars(_laid_out(type(self), self.rules, seed, split)), turns_left=self.turns_left
            )
        else:  # a user's subclass may hold state that episodes cannot share
            self.lay_out(seed, split)
        return self._observe("")

    def lay_out(self, seed: int, split: Split) -> None:
        rng = random.Random(f"{split} {seed}")
        if not any(self.set_up(rng) and self.belongs_to(split) for _ in range(self.board_draws)):
            raise UserError(
                f"no solvable {split} board fits the rules ({self.rules}). Raise size or max_turns."
            )

    def act(self, reply: str) -> Step:
        move = parse_move(reply)
        reward, over, won = self.move(move) if move else (0.0 - self.turn_cost, False, False)  # not -0
        news = ("" if move else "Invalid reply.\n") + f"Reward: {reward:g}\n"
        return Step(self._observe(news), reward, terminated=over, success=won, valid=move is not None)

    def solve(self) -> str | None:
        plan = self.plan()
        return f"<answer>{plan[0]}</answer>" if plan else None

    def guess(self, rng: np.random.Generator) -> str:
        return f"<answer>{rng.choice(list(MOVES))}</answer>"

    def _observe(self, news: str) -> Observation:
        status = f"{news}Turns left: {self.turns_left}\n"
        if self.shows_images:
            return Observation(status, (self.picture(),))
        return Observation(f"{status}{self.board()}\n")


@lru_cache(maxsize=2048)  # a group's episodes, and every evaluation, ask for the same boards
def _laid_out(kind: type[Grid[R]], rules: R, seed: int, split: Split) -> Grid[R]:
    grid = kind(rules)
    grid.lay_out(seed, split)
    return grid


def parse_move(reply: str) -> str | None:
    move = "".join((last_answer(reply, strict=True) or "").split()).capitalize()
    return move if move in MOVES else None


def shifted(cell: Cell, move: str, times: int = 1) -> Cell:
    down, right = MOVES[move]
    return cell[0] + times * down, cell[1] + times * right


def shortest_plan(
    start: State, successors: Callable[[State], Iterable[tuple[str, State]]], is_goal: Callable[[State], bool]
) -> list[str] | None:
    plans: dict[State, list[str]] = {start: []}
    frontier = deque([start])
    while frontier:
        state = frontier.popleft()
        if is_goal(state):
            return plans[state]
        if len(plans) > MAX_POSITIONS:
            raise UserError(
                f"warm_start: the solver reached its limit of {MAX_POSITIONS:,} positions on one board. "
                "Lower size or boxes, or name a pretrained model and set 'warm_start: null'."
            )
        for move, reached in successors(state):
            if reached not in plans:
                plans[reached] = [*plans[state], move]
                frontier.append(reached)
    return None
