"""A value that a user's class gives a built-in key is used, or refused."""

import pytest

from freshper.config.resolve import resolve
from freshper.config.study import Study
from freshper.errors import UserError
from freshper.methods import FreshPER
from freshper.objectives import Clip


class Small(FreshPER):
    class Keys(FreshPER.Keys):
        capacity: int = 512


class Smaller(Small):
    pass


class OnTheClass(FreshPER):
    capacity: int = 512


class Ignored(FreshPER):
    alpha = 0.1


class Slow(FreshPER):
    class Keys(FreshPER.Keys):
        tau: float = 7
        baseline: str = "mean"


class Keeping(Clip):
    class Keys(Clip.Keys):
        capacity: int = 77


@pytest.mark.parametrize("name", ["Small", "Smaller"])
def test_a_default_in_a_users_keys_replaces_the_scales_and_gives_way_to_a_typed_value(name):
    method = resolve("frozenlake", f"{__name__}:{name}").parts().method
    assert method.capacity == 512
    assert resolve("frozenlake", f"{__name__}:{name}", overrides={"capacity": 99}).capacity == 99
    assert resolve("frozenlake", "freshper").capacity == 5000


def test_a_users_tau_and_baseline_are_keys_like_any_other(tmp_path):
    (path := tmp_path / "mine.yaml").write_text(f"envs: gsm8k\nmethods: {__name__}:Slow\nbaseline: median")
    [(folder, spec)] = Study.load(path).runs().items()
    assert (spec.tau, spec.baseline, spec.swept) == (7, "median", {}) and folder.parent.name.endswith("-tau7")
    with pytest.raises(UserError, match="tau: should be a number above 0"):
        resolve("gsm8k", f"{__name__}:Slow", overrides={"tau": 0})


def test_so_does_one_in_a_users_loss():
    assert resolve("frozenlake", overrides={"loss": f"{__name__}:Keeping"}).capacity == 77


@pytest.mark.parametrize(
    ("name", "cure"), [("OnTheClass", "capacity: int = 512"), ("Ignored", "alpha: float")]
)
def test_a_key_set_on_the_class_itself_is_refused(name, cure):
    with pytest.raises(UserError, match=f"Move it into `class Keys`, as `{cure}"):
        resolve("frozenlake", f"{__name__}:{name}")


def test_a_users_setting_is_told_which_of_its_keys_the_scale_replaces(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "envs").mkdir()
    (tmp_path / "envs/sized.yaml").write_text(
        "data: a.csv\nreply_tokens: 99\niterations: 7\nbatch_size: 4\nscales: {mini: {iterations: 3}}"
    )
    assert resolve("sized", overrides={"batch_size": 8}).reply_tokens == resolve("gsm8k").reply_tokens
    [warning] = caplog.messages
    assert "sized.yaml: the scale mini replaces its reply_tokens. " in warning
