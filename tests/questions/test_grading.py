import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from freshper.envs.grading import exact_match, final_answer, lenient_match, same_value


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        (r"\boxed{41} wait, \boxed{42}", "42"),
        (r"<answer>1</answer> <ANSWER> 2 </Answer> \boxed{3}", "2"),
        (r"<answer>so \boxed{\frac{1}{2}}</answer>", r"\frac{1}{2}"),
        ("I must use <answer> tags: <answer>7</answer>", "7"),
        (r"\boxed{5} or \boxed{6", "5"),
        (r"\boxed{\{1, 2\}}", r"\{1, 2\}"),
        ("<answer> </answer>", None),
        ("42", None),
    ],
)
def test_the_answer_is_the_last_tag_else_the_last_box(reply, answer):
    assert final_answer(reply) == answer


@pytest.mark.parametrize(
    ("answer", "reference"),
    [
        ("033", "33"),
        ("33", "033"),
        ("1,200", "1200"),
        (r"\$1{,}200.00", "1,200"),
        ("18 dollars", "18"),
        ("x = −4", "-4"),
        ("336", r"336^\circ"),
        (r"12 \text{cm}^2", "12"),
        (r"\frac{45}{4}", "11.25"),
        ("0.333333", "1/3"),
        (r"2\frac{1}{2}", "2.5"),
        (r"\sqrt{12}", "2√3"),
        (r"2\pi", "2π"),
        ("x^2+2x+1", "(x+1)^2"),
    ],
)
def test_other_spellings_of_a_value_match(answer, reference):
    assert same_value(answer, reference)


@pytest.mark.parametrize(
    ("answer", "reference"),
    [
        ("41 or 42", "42"),
        ("1,2", "12"),
        ("-4", "4"),
        ("2x", "2"),
        ("2 pi", "2"),
        ("2 million", "2"),
        ("3+4", "7"),
        ("0.33", "1/3"),
        ("0.0000001", "0"),
        ("1/0", "1"),
        ("9" * 5000, "9"),
        (r"\sqrt{13}", "2√3"),
        ("} \\", "3"),
    ],
    ids=lambda text: text[:12],
)
def test_other_values_and_hedges_do_not_match(answer, reference):
    assert not same_value(answer, reference)


def test_worker_threads_grade_like_the_main_one():
    replies = [r"\boxed{42}", r"\boxed{\sqrt{1764}}", r"\boxed{\sqrt{1765}}", r"\boxed{6 \cdot 7}"]
    with ThreadPoolExecutor(4) as pool:
        grades = list(pool.map(lambda reply: same_value(final_answer(reply), "42"), replies))
    assert grades == [True, True, False, True]


def test_a_power_tower_scores_nothing_within_two_seconds():
    start = time.monotonic()
    assert not same_value(final_answer(r"\boxed{5^{5^{5^{5^5}}}}"), "42")
    assert time.monotonic() - start < 2


def test_grading_goes_on_after_an_answer_that_never_finishes():
    assert not same_value("(10^{9})!", "42")
    assert same_value(r"\sqrt{49}", "7")


@pytest.mark.parametrize(
    ("answer", "reference", "exact", "lenient"),
    [
        ("the Paris.", "Paris", True, True),
        (".", "Paris", False, False),
        ("The capital of France is Paris.", "Paris", False, True),
        ("Röntgen", "Wilhelm Röntgen", False, True),
        ("Ro\u0308ntgen", "Röntgen", True, True),
        ("O’Neil\u00a0 Jr", "O'Neil Jr.", True, True),
        ("*", "*", True, True),
        (".", "*", False, False),
    ],
)
def test_phrases_match_exactly_or_leniently(answer, reference, exact, lenient):
    references = ["Zürich", reference]
    assert (exact_match(answer, references), lenient_match(answer, references)) == (exact, lenient)
