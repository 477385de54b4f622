import json
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from freshper.envs import make
from freshper.errors import UserError

REWARDS = """
import asyncio, functools, sys

def quits(solution_str):
    sys.exit(0)  # here

async def quits_later(solution_str):
    await asyncio.sleep(0)
    raise SystemExit  # here

async def times_out(solution_str):
    await asyncio.wait_for(asyncio.sleep(9), 0.001)  # here

async def is_cancelled(solution_str):
    (task := asyncio.ensure_future(asyncio.sleep(9))).cancel()
    await task  # here

class Judge:
    async def __call__(self, solution_str):
        await asyncio.open_unix_connection("absent.sock")  # here

judge, bound = Judge(), functools.partial(times_out)

async def fine(solution_str):
    return 1
"""


@pytest.mark.parametrize(
    ("name", "deed", "line"),
    [
        ("quits", "called exit(0)", 5),
        ("quits_later", "called exit()", 9),
        ("times_out", "raised TimeoutError", 12),
        ("bound", "raised TimeoutError", 12),
        ("is_cancelled", "raised CancelledError", 16),
        ("judge", "raised FileNotFoundError", 20),
    ],
)
def test_a_reward_that_fails_or_exits_is_named_with_the_users_line(tmp_path, monkeypatch, name, deed, line):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "failing", raising=False)
    (tmp_path / "failing.py").write_text(REWARDS)
    assert REWARDS.splitlines()[line - 1].endswith("# here")
    (tmp_path / "sums.csv").write_text("question,answer\n" + "".join(f"{n} + 0?,{n}\n" for n in range(12)))
    (tmp_path / "envs").mkdir()

    def score(reward):
        (tmp_path / f"envs/{reward}.yaml").write_text(
            json.dumps({"data": "sums.csv", "reward": f"failing:{reward}"})
        )
        (env := make(reward)).reset()
        return env.step("4").reward

    with ThreadPoolExecutor() as threads, pytest.raises(UserError) as failure:
        threads.submit(score, name).result()
    assert f"failing:{name} {deed}" in str(failure.value)
    assert f"at {tmp_path / 'failing.py'}, line {line}." in str(failure.value)
    assert score("fine") == 1  # the event loop is still usable
