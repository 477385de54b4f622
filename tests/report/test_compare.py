import numpy as np
import pytest
from typer.testing import CliRunner

from freshper.cli import build_app
from freshper.errors import UserError
from freshper.report import collect, compare


@pytest.fixture
def swept(study):
    study.add_arms({"on_policy": [0.1, 0.5, 0.3, 0.9], "freshper": [0.2, 0.7, 0.6], "mine:Mine": [0.4]})
    study.add_arms({"freshper": [0.1, 0.2, 0.3]}, tau=np.inf)
    study.add_arms({"freshper": [0.5] * 3}, format=3, swept={"alpha": 1.0}, alpha=1.0)
    study.add("per", [])
    study.add("epochs", [0.2, 0.3, 0.4], seed=9)
    collect(study.folder)
    return study.folder


@pytest.mark.parametrize(
    ("typed", "arm", "mean"),
    [
        (" On-Policy ", "on_policy", -0.3),
        ("FreshPER", "freshper tau=100 alpha=0.6", -0.2),
        ("freshper tau=inf", "freshper tau=inf alpha=0.6", -0.3),
        ("FreshPER (τ=∞)", "freshper tau=inf alpha=0.6", -0.3),
        ("freshper alpha = 1, tau=1e2", "freshper tau=100 alpha=1.0", 0.1),
    ],
)
def test_an_arm_is_found_as_users_type_it(swept, typed, arm, mean):
    [found] = compare(swept, typed, "mine:Mine")
    assert (found.arm, found.seeds, found.mean, found.low) == (arm, 1, pytest.approx(mean), None)


@pytest.mark.parametrize(
    ("arm", "message"),
    [
        ("freshpr", "unknown arm 'freshpr'. Did you mean 'freshper'"),
        ("freshper tau=3", "unknown arm 'freshper tau=3'.*freshper tau=inf"),
        ("per", "'per' has no finished run"),
        ("epochs", "no seed in common"),
        ("on-policy", "both names mean the same arm"),
    ],
)
def test_arms_that_cannot_be_compared_are_refused(swept, arm, message):
    with pytest.raises(UserError, match=message):
        compare(swept, arm, "on_policy")


def test_the_command_pairs_the_seeds_that_both_finished(swept):
    (swept / "curves.csv").unlink()  # it collects the runs itself
    printed = CliRunner().invoke(build_app(["compare"]), ["compare", str(swept), "freshper", "on_policy"])
    assert "GSM8K success 3 +0.200 −0.048 to +0.448" in " ".join(printed.output.split())


def test_two_arms_are_compared_at_the_budget_that_is_asked_for(study):
    study.add_swept("on_policy", 0.5)
    study.add_swept("per", 0.7, ratio=3)  # 8.3 against 6.3 an episode, so it is read before its end
    collect(study.folder)
    means = [compare(study.folder, "per", "on_policy", equal)[0].mean for equal in ("episodes", "Compute")]
    assert means == pytest.approx([0.2, 0.3 + 0.4 * (2 * 6.3 / 8.3 - 1) - 0.5])


@pytest.mark.parametrize(
    ("equal", "table"), [("compute", "leaderboard_compute"), ("episodes", "leaderboard")]
)
def test_a_comparison_and_the_leaderboard_give_one_number(study, equal, table):
    for method, final, played, scored in (
        ("on_policy", 0.4, 3, 0),
        ("per", 0.9, 4, 6),
        ("epochs", 0.6, 4, 0),
    ):
        study.amend(
            study.add_swept(method, final, ratio=1 if method == "on_policy" else 3),
            lambda row, played=played, scored=scored: {
                "episodes": played * row["iteration"],
                "tokens_scored": scored * row["tokens"],
            },
        )
    study.tables()
    listed = {row["method"]: float(row["value"]) for row in study.rows(f"tables/{table}.csv")}
    # On-policy spends least: 6.3 for each token against 10.3 and 8.3, and 3 episodes against 4.
    shares = {"compute": (6.3 / 10.3, 6.3 / 8.3), "episodes": (3 / 4, 3 / 4)}[equal]
    per, epochs = (0.3 + (2 * share - 1) * (end - 0.3) for share, end in zip(shares, (0.9, 0.6), strict=True))
    assert compare(study.folder, "per", "epochs", equal)[0].mean == pytest.approx(per - epochs)
    assert listed["per"] - listed["epochs"] == pytest.approx(per - epochs, abs=1e-5)
    words = ["compare", str(study.folder), "per", "epochs", "--equal", equal]
    printed = " ".join(CliRunner().invoke(build_app(["compare"]), words).output.split())
    assert (
        f"{per - epochs:+.3f}".replace("-", "−") in printed
        and "both arms are read before their end" in printed
    )
