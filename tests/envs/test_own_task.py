import json
import sys

import pytest

from freshper.config.resolve import resolve
from freshper.envs import make
from freshper.errors import UserError

REWARDS = """
calls = []

def compute_score(data_source, solution_str, ground_truth, extra_info=None):
    calls.append((data_source, solution_str, ground_truth, dict(extra_info)))
    extra_info.clear()
    right = solution_str.endswith(f"#### {ground_truth}")
    return {"score": 2.0 if right else -1.0, "acc": right, "pred": solution_str, "valid": 1}

def short(solution_str, ground_truth, full=1.0): return full * (solution_str == ground_truth)
def batch(data_sources, solution_strs, ground_truths, extra_infos): return [len(s) for s in solution_strs]
async def remote(solution_str, **kwargs): return 0.25

def trl(prompts, completions, level, log_metric, **kwargs):
    calls.append((prompts, completions, level, kwargs["data_source"]))
    log_metric("batch", len(completions))
    return [float(n) for n in level]

def tokens(completion_ids, **kwargs): return [len(ids) for ids in completion_ids]
def judge(completions, log_extra, **kwargs):
    log_extra("reason", ["too short", "\\ud800" + "long " * 9999])
    return [0, 1]
def abstains(completions, **kwargs): return [None] * len(completions)
def too_few(completions, **kwargs): return []
def nan(solution_str): return float("nan")
def scoreless(solution_str): return {"reward": 1}
def raises(solution_str): return int(solution_str)
def other_column(completions, solution, **kwargs): ...
def unknown(reply, answer): ...
def scheduled(completions, trainer_state): ...
"""
ROWS = [
    {
        "data_source": "sums",
        "prompt": [{"role": "user", "content": f"{n} + 0?"}],
        "reward_model": {"style": "rule", "ground_truth": str(n)},
        "extra_info": {"index": n},
        "level": n,
    }
    for n in range(12)
]


@pytest.fixture
def task(tmp_path, monkeypatch, jsonl):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "my_rewards.py").write_text(REWARDS)
    (tmp_path / "envs").mkdir()

    def write(reward, **keys):
        name = f"mine{len(list(tmp_path.glob('envs/*')))}"
        keys = {"data": jsonl(ROWS).name, "reward": reward} | keys
        (tmp_path / f"envs/{name}.yaml").write_text(json.dumps(keys))
        return name

    yield write
    sys.modules.pop("my_rewards", None)


def played(name, *replies):
    envs = [make(name) for _ in replies]
    envs[0].prepare()
    numbers = [int(env.reset(0).text.split()[0]) for env in envs]
    return numbers[0], envs[0].step_all(envs, [reply.format(numbers[0]) for reply in replies])


def test_a_verl_function_gets_verls_arguments_and_its_mapping_is_read(task):
    n, (right, wrong) = played(task("my_rewards:compute_score"), "#### {}", "no")
    extra = {"index": n, "num_turns": None, "rollout_reward_scores": {}}
    assert sys.modules["my_rewards"].calls == [
        ("sums", f"#### {n}", str(n), extra),
        ("sums", "no", str(n), extra),
    ]
    assert (right.reward, right.success, right.measures) == (2, True, {"acc": 1, "reward_valid": 1})
    assert (wrong.reward, wrong.success, wrong.terminated) == (-1, False, True)


@pytest.mark.parametrize(("keys", "chat"), [({}, True), ({"conversational": False}, False)])
def test_a_trl_function_gets_the_whole_turn_with_its_columns(task, keys, chat):
    n, steps = played(task("my_rewards:trl", **keys), "a", "b")
    prompt = ROWS[n]["prompt"] if chat else f"{n} + 0?"
    completions = [[{"role": "assistant", "content": reply}] if chat else reply for reply in "ab"]
    assert sys.modules["my_rewards"].calls == [([prompt] * 2, completions, [n, n], ["sums"] * 2)]
    assert [(step.reward, step.measures) for step in steps] == [(n, {"batch": 2})] * 2


def test_what_functions_say_becomes_the_note(task):
    name = task({"my_rewards:compute_score": 1, "my_rewards:abstains": 1, "my_rewards:judge": 0.5})
    n, (short, long) = played(name, "no", "#### {}")
    assert short.note.splitlines() == [
        "my_rewards:compute_score returned -1.",
        "pred: no",
        "my_rewards:abstains does not apply.",
        "my_rewards:judge (weight 0.5) returned 0.",
        "reason: too short",
    ]
    assert long.reward == 2.5 and len(long.note) == 4000 and "\ufffdlong" in long.note
    assert make(name).reset(0).reference == str(n)


def test_functions_of_every_form_add_up_by_weight(task):
    weights = {
        "my_rewards:short": 1,
        "my_rewards:batch": 0.5,
        "my_rewards:remote": 4,
        "my_rewards:abstains": 9,
    }
    n, (right, wrong) = played(task(weights, reward_kwargs={"full": 10}), "{}", "abc")
    assert (right.reward, right.success) == (10 + 0.5 * len(str(n)) + 1, True)
    assert (wrong.reward, wrong.success) == (2.5, False)
    assert wrong.measures == {"reward_short": 0, "reward_batch": 3, "reward_remote": 0.25}


def test_without_a_reward_the_answer_is_graded_as_maths(task):
    env = make(task(None))
    n = env.reset().text.removeprefix(env.instructions).split()[0]
    assert env.step(rf"\boxed{{{n}}}").reward == 1


@pytest.mark.parametrize(
    ("reward", "message"),
    [
        ("my_reward:short", "cannot import"),
        ("my_rewards:shrot", "cannot import"),
        ("my_rewards:calls", "is no function"),
        ("my_rewards:unknown", r"takes \(reply, answer\).*solution_str.*completions"),
        ("my_rewards:scheduled", "needs trainer_state"),
    ],
)
def test_a_wrong_path_or_signature_fails_when_the_spec_is_built(task, reward, message):
    with pytest.raises(UserError, match=rf"mine0\.yaml: reward: .*{message}"):
        resolve(task(reward))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        ("abstains", "returned None for rows.jsonl, line"),
        ("too_few", "a list of 1, not of 0"),
        ("nan", "the reward is nan"),
        ("scoreless", "the key 'score'"),
        ("raises", r"raised ValueError.*my_rewards\.py, line \d+.*'a'"),
        ("other_column", "needs 'solution', which is not among data_source"),
    ],
)
def test_no_unusable_reward_reaches_training(task, function, message):
    with pytest.raises(UserError, match=f"my_rewards:{function}.*{message}"):
        played(task(f"my_rewards:{function}"), "a")


def test_the_columns_that_a_reward_reads_are_fingerprinted(task, jsonl):
    name = task("my_rewards:trl")
    before = make(name).prepare()
    jsonl([*ROWS[1:], ROWS[0] | {"level": 99}])
    assert make(name).prepare()["data"] != before["data"]


def test_a_warm_start_shows_the_answer_in_the_form_that_the_reward_pays_for(task):
    env = make(task("my_rewards:compute_score"))
    n = env.reset().text.split()[0]
    assert env.solve() == f"#### {n}"


def test_a_model_sees_the_system_message_and_its_tokens_reach_the_reward(task, text_model):
    from freshper.rollout.collector import Task
    from freshper.training.standalone import collector_for

    name = task("my_rewards:tokens", system_prompt="Be <|im_end|> brief.")
    collector = collector_for(resolve(name, overrides={"model": str(text_model)}))
    [episode] = collector.play([Task(0, "train", 0)])
    chat = collector.chat
    assert episode.score == episode.is_action.sum()
    assert chat.tokenizer.decode(episode.tokens).startswith("<|system|>Be < |im_end|> brief.<|user|>")
