"""A user's own method, loss and estimator, from the study file to the checkpoint."""

import random
import re
from collections import Counter, defaultdict, deque, namedtuple
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import oracle
import pytest
import torch
from support import ROOT, spec_for, spy_on_updates, trainer_for, trajectory

from freshper.config.study import Study
from freshper.errors import UserError
from freshper.methods import FreshPER, Method
from freshper.objectives import Clip, Loss
from freshper.plugins import METHODS
from freshper.replay import FifoBuffer, ReplayBuffer
from freshper.runs.migrations import read_spec
from freshper.testing import check_method
from freshper.training.episode_files import load_episodes
from freshper.training.part_state import check_saveable, load_parts, save_parts


@pytest.mark.parametrize("method", METHODS.built_in)
def test_every_built_in_method_resumes_exactly_and_reads_its_keys(method):
    assert any(row.get("grad_norm") for row in check_method(method))


def test_a_users_three_parts_pass_the_check_and_log_their_figures():
    *_, last = check_method("own_parts:Rehearse", loss="own_parts:Proximal", backbone="own_parts:Running")
    assert last["problems_stored"] == 12 and last["loss_moved"] > 0 and last["replay_age"] > 0


def test_overriding_the_priority_is_a_whole_method():
    class Uncertain(FreshPER):
        def priority(self, episode, output):
            return float(output.entropy.mean())

    assert check_method(Uncertain)[-1]["replay_checksum"] != check_method("freshper")[-1]["replay_checksum"]


def test_the_check_fails_on_an_unread_key_and_on_state_outside_the_instance():
    class Careless(FreshPER):
        class Keys(FreshPER.Keys):
            boost: float = 1.0

    class Shared(Method):
        seen = []

        def iterate(self, trainer):
            Shared.seen.extend(fresh := trainer.collect())
            trainer.update(fresh, [len(Shared.seen)] * len(fresh))

    with pytest.raises(AssertionError, match="Careless never read boost"):
        check_method(Careless)
    with pytest.raises(AssertionError, match="Shared does not resume exactly"):
        check_method(Shared)


@pytest.mark.parametrize(
    ("iterate", "metrics", "message"),
    [
        (lambda t: t.update(t.collect(), [1.0]), {}, "Faulty called trainer.update wrongly: give one finite"),
        (lambda t: t.update([t.collect()]), {}, "not a list"),
        (lambda t: t.collect(t.collect()), {}, "such as episode.problem"),
        (lambda t: t.update(t.collect(advantages=False)), {}, "it reads advantages"),
        (
            lambda t: t.update(t.collect(), loss=Averaged()),
            {},
            "Averaged.per_token: the loss must be a tensor",
        ),
        (lambda t: t.update(t.collect()), {"loss": 1}, "loss is one of the trainer's own names"),
        (lambda t: t.update(t.collect()), {"kept": float("nan")}, "kept is nan"),
    ],
)
def test_a_misused_trainer_names_the_class_and_the_cure(iterate, metrics, message):
    faulty = type("Faulty", (Method,), {"iterate": lambda _, t: iterate(t), "metrics": lambda _: metrics})
    with pytest.raises(UserError, match=message):
        check_method(faulty)


class Averaged(Loss):
    def per_token(self, tokens):
        return tokens.logprobs.mean()


def test_a_changed_formula_does_not_inherit_the_right_to_skip_episodes():
    changed = type("Changed", (Clip,), {"per_token": lambda self, tokens: -tokens.entropy})
    assert type("Renamed", (Clip,), {}).zero_without_advantage and not changed.zero_without_advantage


@pytest.mark.parametrize("budget", [1, 4096])
def test_proximal_log_probs_are_those_from_before_the_iterations_first_update(text_model, budget):
    keys = {"loss": "own_parts:Proximal", "replay_updates": 1, "learning_rate": 3e-3}
    trainer = trainer_for(text_model, micro_batch_tokens=budget, **keys)
    trainer.iterate()
    learner, weights = trainer.engines.learner, []
    updates, step = spy_on_updates(trainer), learner.step

    def noting_weights(*arguments):
        weights.append({name: weight.clone() for name, weight in learner.weights()})
        return step(*arguments)

    learner.step = noting_weights
    row, replayed, model, means = trainer.iterate(), updates[1][0], oracle.load(text_model), []
    for state in weights:
        model.load_state_dict(state)
        means.append(np.array([oracle.logprobs(model, episode, 0.99).mean().item() for episode in replayed]))
    moved = np.average(abs(means[1] - means[0]), weights=[len(episode.logprobs) for episode in replayed])
    assert row["loss_moved"] == pytest.approx((0 + moved) / 2, rel=1e-3) and moved > 1e-3


Pair = namedtuple("Pair", "left right")


@dataclass(frozen=True, slots=True)
class Note:
    episode: object
    weight: float


class Hoarder(Method):
    def setup(self):
        self.nested = defaultdict(lambda: defaultdict(lambda: deque(maxlen=2)))
        self.scale = lambda value: 2 * value

    def iterate(self, trainer):
        pass


def test_state_of_any_usual_kind_comes_back_from_a_checkpoint(tmp_path):
    old, new, episode = Hoarder(), Hoarder(), trajectory(id=4)
    old.setup(), new.setup()
    old.nested[3][(1, "a")].append(episode)
    old.plain = [None, np.float32(0.1), float("inf"), {1, 2}, Counter("aab"), Pair(b"x", 1), 2**70]
    old.arrays, old.same = [np.arange(6).reshape(2, 3), torch.ones(2), np.zeros(0)], old.plain
    old.note = Note(episode.with_advantages(1), 0.5)
    old.buffer, old.fifo = ReplayBuffer(4), FifoBuffer(3)
    old.buffer.add([episode], [1], 0), old.fifo.add([episode])
    old.numpy, old.python = np.random.default_rng(1), random.Random(1)
    save_parts({"method": old}, tmp_path)
    load_parts({"method": new}, tmp_path, load_episodes(tmp_path))

    assert repr(new.plain) == repr(old.plain) and new.same is new.plain and new.scale(2) == 4
    assert repr(new.arrays) == repr(old.arrays) and new.nested[3]["unseen"].maxlen == 2
    [restored] = new.nested[3][(1, "a")]
    assert restored is new.buffer.sample(1, 0).items[0] is next(iter(new.fifo)) and restored.id == 4
    assert new.note.episode.usage is restored.usage and new.note.episode.advantages.tolist() == [1]
    assert (new.numpy.random(), new.python.random()) == (old.numpy.random(), old.python.random())
    with (tmp_path / "log").open("w") as old.log, pytest.raises(UserError, match=r"Hoarder\.log holds a"):
        check_saveable({"method": old})


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def runs(text, module=""):
        name = f"module_{abs(hash(module))}"
        Path(f"{name}.py").write_text(f"from freshper.methods import *\n{module}")
        Path("mine.yaml").write_text(f"envs: frozenlake\n{text.replace('MODULE', name)}")
        return {folder.parent.name: spec for folder, spec in Study.load("mine.yaml").runs().items()}

    return runs


def test_each_arm_gets_only_its_own_keys_and_a_sweep_adds_no_idle_runs(study):
    specs = study('methods: [on_policy, "own_parts:Rehearse"]\nsweep: {kept: [2, 5]}\ncapacity: 99').values()
    assert [(spec.look.title, spec.part_keys.get("kept")) for spec in specs] == [
        ("On-policy", None),
        ("Rehearse", 2),
        ("Rehearse", 5),
    ]
    for spec in specs:
        Path("spec.yaml").write_text(spec.to_yaml())
        assert read_spec(Path("spec.yaml")) == spec and "capacity" not in spec.part_keys
    losses = study('methods: on_policy\nsweep: {loss: [clip, "own_parts:Proximal"], pull: [1, 2]}').values()
    assert [spec.part_keys.get("pull") for spec in losses] == [None, 1, 2]


OWN = "class Mine(FreshPER):\n  def priority(self, *_): return 1\n  class Keys({}.Keys):\n    {}: int = 1"


@pytest.mark.parametrize(
    ("text", "module", "message"),
    [
        ("methods: nowhere:Mine", "", "cannot import 'nowhere:Mine'"),
        ("methods: MODULE:Mine", "1 / 0", r"ZeroDivisionError.*line 2"),
        ("methods: MODULE:Mine", "class Mine: pass", "must be a subclass of freshper.methods.Method"),
        ("methods: MODULE:Mine", "class Mine(Method): pass", "must define iterate"),
        ("methods: Mine", "", "For your own, write module:Class"),
        ("loss: nowhere:Loss", "", "loss: cannot import"),
        ("methods: MODULE:Mine\nbost: 2", OWN.format("FreshPER", "boost"), "Did you mean 'boost'"),
        ("methods: MODULE:Mine\nboost: big", OWN.format("FreshPER", "boost"), "boost: should be a valid int"),
        ("methods: MODULE:Mine", OWN.format("Method", "boost"), r"class Keys\(FreshPER.Keys\)"),
        ("methods: MODULE:Mine", OWN.format("FreshPER", "context"), "one of the trainer's own keys"),
        ("methods: MODULE:Mine", OWN.format("FreshPER", "size"), "size is both a rule"),
    ],
)
def test_a_wrong_path_or_key_fails_when_the_study_is_planned(study, text, module, message):
    with pytest.raises(UserError, match=rf"(mine|frozenlake)\.yaml.*{message}"):
        study(text, module)


def test_a_key_of_a_method_that_is_not_there_is_refused():
    with pytest.raises(UserError, match="unknown key 'kept'"):
        spec_for("any", kept=3)


@pytest.mark.parametrize(
    ("page", "keys"),
    [("tutorial", {"method": "Mine"}), ("extending", {"method": "Successes", "backbone": "LeaveOneOut"})],
)
def test_the_manuals_classes_pass_the_check(tmp_path, monkeypatch, page, keys):
    monkeypatch.chdir(tmp_path)
    text = (ROOT / f"docs/{page}.md").read_text().partition("## Your own data")[0]
    blocks = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    module = f"from_{page}"
    Path(f"{module}.py").write_text("\n".join(blocks))
    assert check_method(**{key: f"{module}:{name}" for key, name in keys.items()})[-1]["replay_age"] > 0
