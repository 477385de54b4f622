"""What the grid games share: four moves, the text of a turn, held-out boards and a solver."""

import random
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import lru_cache
from typing import ClassVar, TypeVar

import numpy as np
from pydantic import NonNegativeFloat

from freshper.data.splits import split_of
from freshper.envs.base import Env, Observation, Rules, Split, Step
from freshper.errors import UserError
from freshper.grading.extraction import last_answer

Cell = tuple[int, int]
State = TypeVar("State", bound=Hashable)

MOVES: dict[str, Cell] = {"Up": (-1, 0), "Down": (1, 0), "Left": (0, -1), "Right": (0, 1)}
HOW_TO_MOVE = "Reply with one move: Up, Down, Left or Right, as in <answer>Right</answer>.\n"
MAX_POSITIONS = 200_000


class GridRules(Rules):
    format_penalty: NonNegativeFloat = 0.15
    """What an invalid reply takes from the training reward. The reported score is not affected."""


R = TypeVar("R", bound=GridRules)


class Grid(Env[R]):
    holds_out_boards = True
    board_draws = 20_000  # before the rules are refused

    @abstractmethod
    def set_up(self, rng: random.Random) -> bool:
        """Draw a board, and return whether it is usable. Episodes share it, so never change it in place."""

    @abstractmethod
    def move(self, move: str) -> tuple[float, bool, bool]:
        """Make a move, and return the reward, whether the episode is over, and whether it is won."""

    @abstractmethod
    def board(self) -> str:
        """Return the board as text."""

    @abstractmethod
    def plan(self) -> list[str] | None:
        """Return the fewest moves that win from here, or None if none do."""

    def outcome(self, reward: float) -> str:
        """Return what the last move did to earn this reward, as in "and fell", if it did anything."""
        return ""

    @classmethod
    def defines_success(cls, rules: R) -> bool:
        return True

    def start(self, seed: int, split: Split) -> Observation:
        if type(self).__module__.startswith("freshper."):
            drawn = _with_board(type(self), self.rules, seed, split)
            vars(self).update(vars(drawn), turns_left=self.turns_left)
        else:  # A user's subclass may hold state that episodes cannot share.
            self.draw_board(seed, split)
        return self.observe("")

    def draw_board(self, seed: int, split: Split) -> None:
        rng = random.Random(f"{split} {seed}")
        for _ in range(self.board_draws):
            if self.set_up(rng) and (not self.holds_out_boards or split_of(self.board()) == split):
                return
        raise UserError(f"no solvable {split} board fits the rules ({self.rules}). Raise size or max_turns.")

    def act(self, reply: str) -> Step:
        move = parse_move(reply)
        if move is None:
            reward = 0.0 - self.turn_cost  # Negating a cost of 0 would print as -0.
            observation = self.observe(f"Invalid reply.\nReward: {reward:g}\n")
            return Step(observation, reward, valid=False, note="No single move was in <answer></answer>.")
        reward, is_over, is_won = self.move(move)
        outcome = "and won" if is_won else self.outcome(reward)
        note = f"It chose {move} {outcome}".strip() + "."
        observation = self.observe(f"Reward: {reward:g}\n")
        return Step(observation, reward, terminated=is_over, success=is_won, note=note)

    def solve(self) -> str | None:
        plan = self.plan()
        return f"<answer>{plan[0]}</answer>" if plan else None

    def guess(self, rng: np.random.Generator) -> str:
        return f"<answer>{rng.choice(list(MOVES))}</answer>"

    def observe(self, feedback: str) -> Observation:
        return Observation(f"{feedback}Turns left: {self.turns_left}\n{self.board()}\n")


@lru_cache(maxsize=2048)  # A group's episodes, and every evaluation, ask for the same boards.
def _with_board(env_type: type[Grid[R]], rules: R, seed: int, split: Split) -> Grid[R]:
    grid = env_type(rules)
    grid.draw_board(seed, split)
    return grid


class GymnasiumGrid(Grid[R]):
    """A grid whose moves follow one of Gymnasium's transition tables. Cells are numbered row by row."""

    actions: ClassVar[tuple[str, ...]]
    """The moves, in the order of Gymnasium's action numbers."""
    rows: list[str]
    player: int

    def ground(self, cell: int) -> str:
        return "".join(self.rows)[cell]

    def plan(self) -> list[str] | None:
        height, width = len(self.rows), len(self.rows[0])

        def safe_moves(cell: int) -> Iterator[tuple[str, int]]:
            for move, (down, right) in MOVES.items():
                row, column = cell // width + down, cell % width + right
                if 0 <= row < height and 0 <= column < width and self.rows[row][column] in "_SG":
                    yield move, row * width + column

        return shortest_plan(self.player, safe_moves, lambda cell: self.ground(cell) == "G")

    def board(self) -> str:
        symbols = list("\n".join(self.rows))
        symbols[self.player + self.player // len(self.rows[0])] = "P"  # Each row above ends in a line break.
        return "".join(symbols)


def parse_move(reply: str) -> str | None:
    answer = last_answer(reply, strict=True) or ""
    move = "".join(answer.split()).capitalize()
    return move if move in MOVES else None


def shifted(cell: Cell, move: str, times: int = 1) -> Cell:
    down, right = MOVES[move]
    return cell[0] + times * down, cell[1] + times * right


def shortest_plan(
    start: State, successors: Callable[[State], Iterable[tuple[str, State]]], is_goal: Callable[[State], bool]
) -> list[str] | None:
    """Search breadth first for the moves that reach a goal."""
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
