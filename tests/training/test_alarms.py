import sys

import pytest
from stalling import ADVICE_AS_KEPT
from support import assignments, command, stop_during, train

from freshper.alarms import read_warnings
from freshper.cli.status import status
from freshper.config.resolve import resolve
from freshper.errors import UserError
from freshper.mini.model import create_miniature
from freshper.training.checks import warn_if_stalled

EQUAL, CUT, NO_GRADIENT = "were equal", "cut off", "no gradient"
KEYS = {"iterations": 12, "batch_size": 8, "group_size": 4, "eval_episodes": 4, "eval_every": 12}
KEYS |= {"warmup_iterations": 1, "reply_tokens": 2, "warm_start": None}


@pytest.fixture(scope="module")
def untrained(tmp_path_factory):
    create_miniature(model := tmp_path_factory.mktemp("untrained") / "model", "", [], sees=False)
    return model


@pytest.fixture
def spec_in(untrained):
    def spec(environment, method="on_policy", **keys):
        made = resolve("frozenlake", method, "mini", 0, KEYS | {"model": str(untrained)} | keys)
        return made.model_copy(update={"environment": environment, "rules": {"max_turns": 1}})

    return spec


def kinds(messages):
    return [kind for message in messages for kind in (EQUAL, NO_GRADIENT) if kind in message]


@pytest.mark.parametrize(
    ("environment", "method", "keys", "expected"),
    [
        ("stalling:Flat", "freshper", {}, [EQUAL]),
        ("stalling:Flat", "dapo", {"max_rounds": 1}, [EQUAL]),  # which then never updates
        ("stalling:Flat", "on_policy", {"iterations": 9}, []),
        ("stalling:ByQuestion", "on_policy", {"backbone": "grpo"}, [EQUAL]),
        ("stalling:ByQuestion", "on_policy", {"group_size": 1}, []),
        ("freshper.testing:CoinToss", "stalling:Weightless", {}, [NO_GRADIENT]),
        ("freshper.testing:CoinToss", "stalling:Forgetful", {}, [NO_GRADIENT]),
        ("freshper.testing:CoinToss", "stalling:WeightlessAtFirst", {}, []),
        ("freshper.testing:CoinToss", "fifo", {"replay_ratio": 0.05}, []),
    ],
)
def test_a_run_that_learns_nothing_for_ten_iterations_says_so(
    tmp_path, spec_in, environment, method, keys, expected
):
    assert kinds(read_warnings(train(tmp_path, spec_in(environment, method, **keys)))) == expected


@pytest.mark.parametrize(("reply_tokens", "is_cut"), [(1, True), (6, False)])
def test_replies_that_are_all_cut_off_are_warned_of(tmp_path, text_model, reply_tokens, is_cut):
    keys = KEYS | {"model": str(text_model), "reply_tokens": reply_tokens, "iterations": 10, "max_turns": 2}
    warnings = read_warnings(train(tmp_path, resolve("frozenlake", "on_policy", "mini", 0, keys)))
    assert any(CUT in warning for warning in warnings) == is_cut


@pytest.mark.parametrize(
    ("successes", "expected"),
    [
        ([0.5] * 3 + [1] * 20, []),
        ([1] * 20, [EQUAL]),
        ([0.5] * 3 + [0] * 20, [EQUAL]),
        ([0] * 9 + [0.5] + [0] * 9, []),
    ],
    ids=["mastered", "never a challenge", "collapsed", "rare successes"],
)
def test_equal_rewards_are_no_alarm_once_the_task_is_mastered(caplog, successes, expected):
    rows = [{"updates": 0}]
    for success in successes:
        spread = float(0 < success < 1)
        rows.append(
            {"updates": 1, "train_success": success, "train_reward_spread": spread, "grad_norm": spread}
        )
        warn_if_stalled(rows, "success")
    assert kinds(caplog.messages) == expected


def test_warnings_outlast_a_stop_and_are_not_repeated(tmp_path, spec_in, capsys):
    spec = spec_in("stalling:Advising", iterations=13)
    for iteration in (6, 11):  # within the streak, and after it
        stop_during(iteration, tmp_path, spec)
    (max((tmp_path / "checkpoints").iterdir()) / "progress.json").write_text("{}")
    kept = read_warnings(train(tmp_path, spec))
    assert [sum(part in one for one in kept) for part in (ADVICE_AS_KEPT, EQUAL, "is damaged")] == [1, 1, 1]
    status(str(tmp_path))
    shown = capsys.readouterr().out
    assert [shown.count(warning) for warning in kept] == [1] * len(kept)


def test_a_run_that_starts_again_drops_the_warnings_of_its_failed_attempt(tmp_path, spec_in):
    with pytest.raises(UserError, match="logprob_gap"):
        train(tmp_path, spec_in("stalling:Advising", max_logprob_gap=1e-30, dtype="bfloat16"))
    assert ADVICE_AS_KEPT in read_warnings(tmp_path)
    assert ADVICE_AS_KEPT not in read_warnings(train(tmp_path, spec_in("stalling:Flat", iterations=1)))


@pytest.mark.parametrize(
    ("environment", "method", "keys", "blame"),
    [
        ("stalling:Quitting", "on_policy", {}, r"Quitting.act called exit\(\), at \S+stalling.py, line \d+"),
        ("stalling:Quitting", "on_policy", {"env_threads": 4}, r"Quitting.act called exit\(\)"),
        ("stalling:Flat", "stalling:Leaving", {}, r"Leaving.iterate called exit\(0\)"),
    ],
)
def test_an_exit_in_a_users_code_is_an_error_that_names_the_function(
    tmp_path, spec_in, environment, method, keys, blame
):
    with pytest.raises(UserError, match=blame) as failure:
        train(tmp_path, spec_in(environment, method, **keys))
    assert (tmp_path / "error.txt").read_text() == str(failure.value)


def test_an_environment_that_ignores_its_seed_is_refused(tmp_path, spec_in):
    with pytest.raises(UserError, match="Unseeded: start gave two different observations for the seed 0"):
        train(tmp_path, spec_in("stalling:Unseeded"))


def test_a_run_with_state_on_a_class_does_not_resume_without_it(tmp_path, spec_in):
    stop_during(2, tmp_path, spec := spec_in("stalling:Flat", "stalling:Hoarding"))
    with pytest.raises(UserError, match=r"Hoarding\.seen changes during training"):
        train(tmp_path, spec)


def test_an_exit_on_import_is_an_error_with_a_status(tmp_path):
    (tmp_path / "script.py").write_text("\nexit()\n")
    words = assignments({"--env": "frozenlake", "--method": "script:Mine", "--out": "run"})
    output = command("freshper", "train", *words, cwd=tmp_path, ok=False)
    assert "script.py, line 2" in output and "exit(" in output and "Traceback" not in output


def run_as_a_command(folder, spec, *launcher, ok=True):
    (folder / "spec.yaml").write_text(spec.to_yaml())
    return command(sys.executable, *launcher, "-m", "freshper", "train", folder / "spec.yaml", ok=ok)


@pytest.mark.slow
def test_an_exit_that_raises_nothing_is_an_error_too(tmp_path, spec_in, importable_helpers):
    blame = "Vanishing.act called os._exit(0)"
    assert blame in run_as_a_command(tmp_path, spec_in("stalling:Vanishing"), ok=False)
    assert blame in (tmp_path / "error.txt").read_text()


@pytest.mark.slow
def test_a_sampler_process_passes_on_its_warnings(tmp_path, spec_in):
    kept = read_warnings(train(tmp_path, spec_in("stalling:Advising", samplers=1, lag=1)))
    assert kept[0] == ADVICE_AS_KEPT and kinds(kept) == [EQUAL]


@pytest.mark.engines
def test_several_ranks_warn_once(tmp_path, spec_in, importable_helpers):
    torchrun = ("-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2")
    output = run_as_a_command(tmp_path, spec_in("stalling:Advising", learner="deepspeed"), *torchrun)
    advice, *alarms = read_warnings(tmp_path)
    assert advice == ADVICE_AS_KEPT and kinds(alarms) == [EQUAL] and output.count(EQUAL) == 1
