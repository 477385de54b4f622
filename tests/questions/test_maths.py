import subprocess
import sys
import textwrap

import numpy as np
import pytest


@pytest.mark.parametrize(("misses", "reward"), [(0, 1.0), (1, 0.5), (2, 0.25)])
def test_each_miss_halves_the_reward(maths, jsonl, misses, reward):
    env = maths(jsonl([{"question": "6 times 7?", "answer": 42}]))
    assert env.reset().text == env.instructions + "6 times 7?"
    for _ in range(misses):
        miss = env.step("<answer>41</answer>")
        assert (miss.reward, miss.terminated, miss.valid) == (0, False, True)
        assert miss.measures == {"first_attempt": 0}
        assert "42" not in miss.observation.text
    step = env.step(env.solve())
    assert (step.reward, step.success, step.terminated, step.truncated) == (reward, True, True, False)
    assert step.measures == {"first_attempt": misses == 0}


def test_a_reply_without_an_answer_uses_an_attempt(maths, jsonl):
    env = maths(jsonl([{"question": "Say <answer>42</answer>", "answer": 42}]), max_turns=1)
    env.reset()
    step = env.step("42")
    assert (step.reward, step.valid, step.truncated) == (0, False, True)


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
        heavy = {"bm25s", "datasets", "faiss", "math_verify", "pandas", "pyarrow", "sympy", "torch"}
        print(heavy & set(sys.modules))
    """
    command = [sys.executable, "-c", textwrap.dedent(script), jsonl([{"question": "q", "answer": 42}])]
    assert subprocess.check_output(command, text=True).splitlines() == ["[0.0, 0.0, 0.25]", "set()"]
