import hashlib
from collections import Counter

import gymnasium
import numpy as np
import pytest

from freshper.envs import make
from freshper.envs.frozenlake import FrozenLake
from freshper.envs.grid import parse_move
from freshper.errors import UserError

BOARDS = ["sokoban_simple", "sokoban_hard", "frozenlake"]


def answer(move):
    return f"<answer>{move}</answer>"


def room(*rows, max_turns=10):
    env = make("sokoban_simple", size=len(rows), max_turns=max_turns)
    env.reset(0)

    def cells(symbols):
        return frozenset((r, c) for r, row in enumerate(rows) for c, s in enumerate(row) if s in symbols)

    env.floor, env.targets = cells("_OX√PS"), cells("O√S")
    env.position = (*cells("PS"), cells("X√"))
    return env


def test_sokoban_pays_for_boxes_on_and_off_targets():
    env = room("######", "#PXO_#", "#____#", "#_XO_#", "#____#", "######")
    onto, off = env.step(answer("Right")), env.step(answer("Right"))
    assert (onto.reward, off.reward) == pytest.approx((0.9, -1.1))
    assert "#_P√_#" in onto.observation.text and "#__SX#" in off.observation.text
    assert "box onto a target" in onto.note and "box off a target" in off.note
    into_wall = env.step(answer("Right"))
    assert into_wall.reward == pytest.approx(-0.1) and "#__SX#" in into_wall.observation.text
    assert into_wall.note == "It chose Right."


def test_sokoban_cannot_push_two_boxes_and_ends_when_solved():
    stuck = room("######", "#PXXO#", "#___O#", "#____#", "#____#", "######")
    assert "#PXXO#" in stuck.step(answer("Right")).observation.text
    step = room("#####", "#PXO#", "#___#", "#___#", "#####").step(answer("Right"))
    assert (step.reward, step.terminated, step.success) == (pytest.approx(10.9), True, True)


@pytest.mark.parametrize(
    ("reply", "move"),
    [
        ("<ANSWER> u p </Answer>", "Up"),
        ("I go <answer>left</answer> or <answer>Up</answer>", None),
        ("<answer>left</answer>. No, <answer>Up</answer>", "Up"),
        ("<answer>Q<answer>Up</answer>", None),
        ("<answer>North</answer><answer>Up</answer>", None),
        ("Up", None),
    ],
)
def test_the_move_is_the_last_answer_if_it_stands_alone(reply, move):
    assert parse_move(reply) == move


@pytest.mark.parametrize(("name", "cost"), [("sokoban_simple", 0.1), ("frozenlake", 0), ("cliffwalking", 1)])
def test_an_invalid_reply_uses_a_turn_at_the_usual_cost(name, cost):
    env = make(name, max_turns=6)
    env.reset(1)
    board = env.board()
    steps = [env.step("no idea") for _ in range(6)]
    assert [step.reward for step in steps] == [-cost] * 6
    assert [step.truncated for step in steps] == [False] * 5 + [True]
    assert env.board() == board and not any(step.valid for step in steps)
    assert "No single move" in steps[0].note and "format_penalty of 0.15" in steps[0].note


@pytest.mark.parametrize("scale", ["mini", "paper"])
@pytest.mark.parametrize("name", BOARDS)
def test_boards_are_solvable_unsolved_and_held_out(name, scale):
    env = make(name, scale)
    boards = {"train": set(), "validation": set(), "test": set()}
    for split, seen in boards.items():
        for seed in range({"train": 500, "validation": 100, "test": 300}[split]):
            env.reset(seed, split)
            seen.add(env.board())
            if split == "train":
                plan = env.plan()
                assert 0 < len(plan) <= env.rules.max_turns
                assert [env.step(answer(move)).success for move in plan][-1]
    assert len(set.union(*boards.values())) == sum(map(len, boards.values()))
    assert len(boards["test"]) > 240


@pytest.mark.parametrize(
    ("name", "rules", "released"),
    [
        ("sokoban_simple", {}, "5e13d9374b445584"),
        ("sokoban_hard", {}, "bc5512daf3540075"),
        ("frozenlake", {}, "578e8f9cdd2ab1c1"),
        ("frozenlake", {"slippery": True}, "c0c50899a4b011fb"),
        ("cliffwalking", {"max_turns": 20}, "88bb8c4b65e286f4"),
    ],
)
def test_a_seed_plays_as_in_the_first_release_also_when_played_again(name, rules, released):
    """Each process has another PYTHONHASHSEED, so this also shows that no board depends on it."""
    env, seen, rng = make(name, **rules), hashlib.sha256(), np.random.default_rng(0)
    for split in ("train", "test", "test"):
        for seed in range(40):
            seen.update(env.reset(seed, split).text.encode())
            while env.turns_left:
                step = env.step(env.guess(rng))
                seen.update(
                    f"{step.observation.text} {step.reward} {step.terminated} {step.success}".encode()
                )
    assert seen.hexdigest()[:16] == released


@pytest.mark.parametrize("name", ["sokoban_hard", "frozenlake"])
def test_episodes_on_one_board_do_not_disturb_each_other(name):
    rules = {"slippery": True} if name == "frozenlake" else {}
    first, second = make(name, **rules), make(name, **rules)
    for seed in range(20):
        assert first.reset(seed) == second.reset(seed)
        while first.turns_left:
            reply = first.solve() or answer("Up")
            assert first.step(reply) == second.step(reply)


def test_rules_that_allow_no_board_are_refused():
    with pytest.raises(UserError, match="Raise size or max_turns"):
        make("sokoban_hard", max_turns=1).reset(0)


def test_cliffwalking_follows_gymnasium():
    ours, theirs = make("cliffwalking"), gymnasium.make("CliffWalking-v1")
    ours.reset(0), theirs.reset(seed=0)
    for action in np.random.default_rng(0).integers(4, size=150):
        state, reward, *_ = theirs.step(action)
        step = ours.step(answer(["Up", "Right", "Down", "Left"][action]))
        assert (ours.board().replace("\n", "").index("P"), step.reward) == (state, reward)


def test_the_best_cliff_walk_scores_minus_thirteen():
    env = make("cliffwalking")
    env.reset(0)
    steps = [env.step(answer(move)) for move in ["Up", *["Right"] * 11, "Down"]]
    assert sum(step.reward for step in steps) == -13 and steps[-1].success
    env.reset(0)
    assert "cliff" in env.step(answer("Right")).note and not any("cliff" in step.note for step in steps)


def lake(seed, **rules):
    env = make("frozenlake", **rules)
    env.reset(seed)
    env.rows, env.player = ["____", "__O_", "____", "___G"], 5
    return env


def test_a_hole_ends_the_episode():
    step = lake(0).step(answer("Right"))
    assert (step.reward, step.terminated, step.success) == (0, True, False)
    assert "fell into a hole" in step.note


def test_slippery_ice_goes_a_third_each_way():
    ends = Counter()
    for seed in range(300):
        env = lake(seed, slippery=True)
        env.step(answer("Left"))
        ends[env.player] += 1
    assert ends.keys() == {1, 4, 9} and min(ends.values()) > 75


def test_the_vision_lake_is_only_a_picture():
    env = make("frozenlake_vlm")
    observation = env.reset(4)
    [picture] = observation.images
    colours = {"_": (255, 255, 255), "O": (16, 24, 32), "G": (0, 160, 80), "P": (224, 32, 32)}
    for row, symbols in enumerate(env.board().split()):
        assert symbols not in observation.text
        assert [picture.getpixel((56 * c + 28, 56 * row + 28)) for c in range(4)] == [
            colours[s] for s in symbols
        ]


def test_a_users_subclass_shares_no_state_between_episodes():
    class Rules(FrozenLake.rules_type):
        banned: list[str] = []

    class Remembering(FrozenLake):
        def __init__(self, rules):
            super().__init__(rules)
            self.replies = []

        def act(self, reply):
            self.replies.append(reply)
            return super().act(reply)

    for _ in range(2):
        env = Remembering(Rules(max_turns=5))
        assert env.reset(3, "train").text == make("frozenlake", scale="mini").reset(3, "train").text
        env.step("Up")
        assert env.replies == ["Up"]


def test_a_free_invalid_reply_reads_as_zero():
    env = make("frozenlake")
    env.reset(0)
    assert "Reward: 0\n" in env.step("nonsense").observation.text
