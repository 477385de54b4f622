import subprocess
import sys
import textwrap

import numpy as np
import pytest

from freshper.envs import make


@pytest.mark.parametrize(("misses", "reward"), [(0, 1.0), (1, 0.5), (2, 0.25)])
def test_each_miss_halves_the_reward(maths, jsonl, misses, reward):
    env = maths(jsonl([{"question": "6 times 7?", "answer": 42}]))
    assert env.reset().text == env.instructions + "6 times 7?"
    for _ in range(misses):
        miss = env.step("<answer>41</answer>")
        assert (miss.reward, miss.terminated, miss.valid) == (0, False, True)
        assert miss.measures == {"first_attempt": 0, "grading_timeouts": 0}
        assert "42" not in miss.observation.text
    step = env.step(env.solve())
    assert (step.reward, step.success, step.terminated, step.truncated) == (reward, True, True, False)
    assert step.measures == {"first_attempt": misses == 0, "grading_timeouts": 0}


def test_a_note_says_what_the_grader_read(maths, jsonl):
    env = maths(jsonl([{"question": "6 times 7?", "answer": 42}]))
    assert env.reset().reference == "42"
    none, wrong, right = (env.step(reply).note for reply in ("42", r"\boxed{41}", r"\boxed{84/2}"))
    assert none.startswith("No final answer") and '"41" does not match' in wrong and "42" not in wrong
    assert '"84/2" matches' in right and "halves" in right


def test_a_reply_without_an_answer_uses_an_attempt(maths, jsonl):
    env = maths(jsonl([{"question": "Say <answer>42</answer>", "answer": 42}]), max_turns=1)
    env.reset()
    step = env.step("42")
    assert (step.reward, step.valid, step.truncated) == (0, False, True)


def test_an_episode_counts_its_timeouts_whether_or_not_they_were_cached(maths, jsonl):
    env = maths(jsonl([{"question": "q", "answer": 9}]))
    for _ in range(2):
        env.reset()
        steps = [env.step(rf"\boxed{{{answer}}}") for answer in ("(10^{8})!", "(10^{8})!", "9")]
        assert [(step.reward, step.measures["grading_timeouts"]) for step in steps] == [
            (0, 1),
            (0, 2),
            (0.25, 2),
        ]


@pytest.mark.parametrize("setting", ["gsm8k", "nq_search", "cliffwalking"])
def test_a_draft_is_no_answer(setting):
    env = make(setting, scale="mini", max_turns=20)
    env.reset()
    right = f"<answer>{env.problem.answers[0]}</answer>" if hasattr(env, "problem") else env.solve()
    for reply in (f"<think>maybe {right}</think>I cannot tell.", f"<think>{right}"):
        step = env.step(reply)
        assert not (step.valid or step.success)
    step = env.step(f"<think><answer>no</answer></think>{right}")
    assert step.valid and step.success == hasattr(env, "problem")


def test_a_guess_is_the_answer_to_another_problem(maths, jsonl):
    env = maths(jsonl([{"question": f"q{n}", "answer": n} for n in range(5)]))
    env.reset()
    rng = np.random.default_rng(0)
    others = {f"<answer>{p.answers[0]}</answer>" for p in env.problems("train")} - {env.solve()}
    assert {env.guess(rng) for _ in range(50)} == others


def test_plain_numbers_need_no_heavy_import_and_no_other_process(jsonl):
    script = """
        import subprocess, sys
        from freshper.envs.maths import Maths, MathsRules
        from freshper.envs.search import SearchRules
        subprocess.Popen = None
        SearchRules(data={"hub": "a/b"}, corpus="missing.jsonl", retriever="e5")
        env = Maths(MathsRules(data=sys.argv[1]))
        env.reset()
        print([env.step(f"<answer>{text}</answer>").reward for text in ("4 + ?", "41", "042")])
        heavy = {"bm25s", "datasets", "faiss", "pandas", "pyarrow", "sympy", "torch"}
        print(heavy & set(sys.modules))
    """
    command = [sys.executable, "-c", textwrap.dedent(script), jsonl([{"question": "q", "answer": 42}])]
    assert subprocess.check_output(command, text=True).splitlines() == ["[0.0, 0.0, 0.25]", "set()"]
