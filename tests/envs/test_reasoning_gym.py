import builtins

import pytest

from freshper.envs import make
from freshper.envs.tasks.gym import TASKS, GymRules, ReasoningGym
from freshper.errors import UserError
from freshper.grading.extraction import last_answer
from freshper.schema import validate

pytest.importorskip("reasoning_gym")


def gym(task, **options):
    return ReasoningGym(validate(GymRules, {"reasoning_gym": task, "options": options}, "rules"))


def test_a_setting_names_a_task_and_only_its_right_answer_earns(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "envs").mkdir()
    (tmp_path / "envs/sums.yaml").write_text(
        "reasoning_gym: chain_sum\noptions: {max_terms: 2, max_digits: 1}"
    )
    env = make("sums")
    first, sign, second = env.reset(5).text.split()[-4:-1]
    right = int(first) + int(sign + second)
    for reply, reward in [(right, 1), (f"{right}0 or 1", 0), (right + 1, 0)]:
        env.reset(5)
        assert env.step(f"<answer>{reply}</answer>").reward == reward


def test_splits_share_no_question_even_where_a_task_has_few():
    env = gym("chain_sum", max_terms=2, max_digits=1)
    train, validation, test = (
        {env.reset(n, split).text for n in range(150)} for split in ("train", "validation", "test")
    )
    assert len(test) > 5 and len(train | validation | test) == len(train) + len(validation) + len(test)


@pytest.mark.slow
@pytest.mark.parametrize("task", sorted(TASKS))
def test_a_task_pays_for_its_answer_alone_and_runs_no_reply(task, monkeypatch):
    env = gym(task)
    env.reset()
    entry, answer = env.entry, last_answer(env.solve())
    assert env.step(env.solve()).reward == 1
    run = []
    for name in ("eval", "exec"):
        monkeypatch.setattr(builtins, name, lambda code, *_, **__: run.append(code))
    for reply in [
        "len('reply')",
        "7**7",
        "nan",
        "[]",
        "{}",
        "null",
        "²",
        "1e999999",
        f"{answer}\nor Jo is a knave 3",
    ]:
        assert not env.is_right(reply), reply
    assert set(run) <= {entry["metadata"].get("problem")}  # bitwise_arithmetic evaluates its own problem


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        ("n_queens", {}, "are not offered"),
        ("chain_sum", {"max_term": 3}, "Did you mean 'max_terms'"),
        ("chain_sum", {"seed": 3}, "unknown option 'seed'"),
        ("chain_sum", {"max_terms": "many"}, "options.max_terms: should be a valid integer"),
        ("chain_sum", {"max_terms": 1}, "refuses.*max_terms"),
    ],
)
def test_a_wrong_task_or_option_is_refused_with_the_rules(task, options, message):
    with pytest.raises(UserError, match=message):
        gym(task, **options)
