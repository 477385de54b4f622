import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from freshper.grading import symbolic
from freshper.grading.compare import Grade, grade, same_value
from freshper.grading.extraction import final_answer
from freshper.grading.phrases import exact_match, lenient_match


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        (r"\boxed{41} wait, \boxed{42}", "42"),
        (r"\boxed{3} <ANSWER> 2 </Answer>", "2"),
        (r"<answer>so \boxed{\frac{1}{2}}</answer>", r"\frac{1}{2}"),
        ("I must use <answer> tags: <answer>7</answer>", "7"),
        (r"\boxed{5} or \boxed{6", None),
        (r"\boxed{\{1, 2\}}", r"\{1, 2\}"),
        ("<answer> </answer>", None),
        ("42", None),
        ("<think>maybe <answer>8</answer></think>I cannot tell.", None),
        (r"<think>a <think>b</think> \boxed{8}</think>", None),
        ("<THINK>so <answer>8</answer>", None),
        (r"so \boxed{8}</think>I cannot tell.", None),
        (r"\boxed{7}<think>or <answer>8</answer>", None),
        (r"\boxed{4} and \boxed{9}", "4, 9"),
        (r"$x = \boxed{1}$, $x = \boxed{4}$, or $x = \boxed{9}$", "1, 4, 9"),
        (r"\boxed{8} \boxed{8}", "8"),
        (r"<answer>It is not \boxed{8}</answer>", None),
        (r"\boxed{8} or 9", None),
    ],
)
def test_the_answer_is_the_last_tag_or_box(reply, answer):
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
        ("0.666667", "2/3"),
        ("2/3", "0.6666666666666666"),
        ("1.414214", r"\sqrt2"),
        (r"0.1\overline{6}", r"\frac16"),
        (r"2.5 \times 10^{6}", "2.5e6"),
        ("10^3", "1e3"),
        ("8 apples", "8"),
        ("1 apple", "1"),
        ("8m", "8"),
        ("8 cups of flour", "8"),
        ("The answer is 8.", "8"),
        ("**Final answer:** $18 per day", "18"),
        ("3 + 5 = 8", "8"),
        (r"m\angle ABC = 30°", "30"),
        ("5 centimetres", r"5\,\mathrm{cm}"),
        ("50%", "0.5"),
        ("50", r"50\%"),
        ("5pi", r"5\pi"),
        ("pi/3", r"\frac{\pi}{3}"),
        ("4 sqrt(7)", r"4\sqrt{7}"),
        ("2 1/2", "2.5"),
        ("2½", "2.5"),
        ("x²+1", "x^2+1"),
        (r"\sin 30^\circ", "1/2"),
        (r"\log_2 8 + \binom{4}{2} + |-1| + \sqrt[3]{-8}", "8"),
        (r"\frac{1}{\sqrt{2}-1}", r"1+\sqrt2"),
        ("(1+i)^2", "2i"),
        ("yx", "xy"),
        ("2x - y + 1 = 0", "y = 2x + 1"),
        (r"1 \pm \sqrt{2}", r"1-\sqrt2, 1+\sqrt2"),
        ("y = 2, x = 1", "x = 1, y = 2"),
        ("x < 0 or x >= 1", r"(-\infty, 0) \cup [1, \infty)"),
        (r"\begin{bmatrix} 0.5 \\ 2 \end{bmatrix}", r"\begin{pmatrix}1/2\\2\end{pmatrix}"),
        ("Listen", r"\text{listen}"),
        ("b", r"\text{(B)}"),
    ],
)
def test_other_spellings_of_a_value_match(answer, reference):
    assert same_value(answer, reference, "How many apples?")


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
        (r"\frac{1}{2024}", r"\frac{1}{2023}"),
        ("0.000494", "1/2023"),
        (r"3.2 \times 10^{-19}", r"1.6 \times 10^{-19}"),
        (r"\pi + 10^{-200}", r"\pi"),
        ("3000001/3000000", "1"),
        ("1.0000001", "1"),
        ("x = 7 or x = 8", "8"),
        ("not 0", "0"),
        ("silent", "listen"),
        ("2**3", "23"),
        ("1/2x", "x/2"),
        ("2", "2m"),
        ("5 m", "5 cm"),
        ("5 cents", r"\$5"),
        ("0.5%", "50%"),
        ("2^2 + 1%", "5"),
        (r"\sin 30", "1/2"),
        ("R - r", "r - R"),
        ("y = 3", "x = 3"),
        ("4", "4, 9"),
        ("4, 4", "4, 9"),
        ("(2, 1)", "(1, 2)"),
        ("[1, 2)", "[1, 2]"),
        ("x = 2, y = 1", "x = 1, y = 2"),
        ("x < 0 and x > 1", "x < 0 or x > 1"),
        ("B, A", "A, B"),
        ("2024-02-01", "2024-01-02"),
        ("2:15", "4:30"),
        ("35", "0.35"),
        ("35/100", "35"),
        ("QR7T", "7"),
        ("-[2, 3)", "3"),
        ("4", "3a - b = 4"),
        ("3a - b", "4 = 3a - b"),
        ("x = 2 + 2 = 5 = 9", "9"),
        ("5 = 6", "7 = 8"),
        ("2 < 5", "4 < 7"),
        ("x > -2", "x < 2"),
        ("x = 6", r"x \neq 6"),
        ("5 < x < 2", "2 < x < 5"),
        ("2 < x < 5 < 9", "2 < x < 5"),
        ("u = v = 4", "u = v = 3"),
        ("p = q", "p = k q"),
        ("3a + 3b = 7", "a + b = 7"),
        ("17", r"\pm 17"),
        ("k = 5, 6, 7", "k = 4, 5, 6"),
        ("S = (2, 3.5)", "S = (2, 3)"),
        ("3:00", "15:00"),
        (r"\frac{1}{52!}", r"\frac{1}{50!}"),
        ("2^{-70}", "2^{-71}"),
        (r"6\sqrt{3}", "6"),
        ("t", r"\sqrt{t^2}"),
        (r"\frac{3}{\sqrt{p}}", r"\sqrt{9/q}"),
        ("y + 4", "y + 3m + 4"),
        (r"\sum_{j=1}^{n} j", r"\sum_{j=1}^{n+1} j"),
        (r"(-\infty, 1] \cup [4, \infty)", "[1, 4]"),
        (r"\begin{pmatrix} 5 & 6 \end{pmatrix}", r"\begin{pmatrix} 5 \\ 6 \end{pmatrix}"),
        ("(" * 200 + "1" + ")" * 200, "1"),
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


def test_a_power_tower_scores_nothing_without_being_worked_out():
    assert grade("5^{5^{5^{5^5}}}", ["42"]) == Grade(right=False, timeouts=0)


def test_sigterm_between_and_during_comparisons_changes_no_grade():
    assert same_value(r"\sqrt{49}", "7")
    group, done = symbolic._server(os.getpid()).pid, threading.Event()

    def keep_terminating():
        while not done.wait(0.002):
            os.killpg(group, signal.SIGTERM)

    os.killpg(group, signal.SIGTERM)
    with ThreadPoolExecutor(1) as pool:
        sender = pool.submit(keep_terminating)
        try:
            grades = [
                grade(answer, ["9"]) for answer in (r"\sqrt{81}", "(10^{8})!", r"\sqrt{82}", r"3\sqrt9")
            ]
        finally:
            done.set()
    sender.result()
    assert grades == [Grade(True, 0), Grade(False, 1), Grade(False, 0), Grade(True, 0)]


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
