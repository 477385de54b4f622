"""Values are drawn first and spelled afterwards, so the right grade is known without the grader."""

import json
import random
import re
from decimal import Context
from fractions import Fraction
from itertools import permutations

import pytest
from support import ROOT

from freshper.grading.compare import is_readable, same_value
from freshper.grading.extraction import final_answer

QUESTION = "How many apples or red pens, and what percentage?"
FRAMES = ["{}", "${}$", r"\({}\)", "**{}**", "x = {}", "The answer is {}.", "{} apples", r"{}\text{{ cm}}^2"]
FRAMES += [
    r"{}^\circ",
    "{} degrees",
    r"{}\%",
    "Ada has {} red pens",
    "{} km/h",
    "So the area is {} square feet",
]
SPOILERS = [
    "not {}",
    "negative {}",
    "minus {}",
    "twice {}",
    "half of {}",
    "sqrt {}",
    "about {}",
    "at most {}",
]
SPOILERS += ["more than {}", "maybe {}", "The answer is not {}", "The wrong answer is {}", "Nobody has {}"]
SPOILERS += ["x > {}", "x ≠ {}", "2x = {}", "0.7 = {}", "0.7 or {}", "x = 0.7 or x = {}", "{} or more", "{}?"]
SPOILERS += ["{} squared", "{} cubed", "{} and a half", "{} thirds", "{} dozen eggs", "{} millions", "{}k"]
SPOILERS += ["{} factorial", "{} times two", "{} or so", "{} is wrong", "{} at least", "{} probably", "{} pi"]


def value(rng):
    numerator = rng.choice([-1, 1]) * rng.randrange(2, 10 ** rng.randint(1, 7))
    fraction = Fraction(numerator, rng.choice([1, 1, 1, 2, 8, 3, 2023])) * Fraction(10) ** rng.choice(
        [0, 0, -19, 6]
    )
    return value(rng) if abs(fraction) == 1 else fraction


def spelled(number, rng):
    top, bottom, factor = abs(number.numerator), number.denominator, rng.randint(2, 9)
    forms = [
        f"{top}/{bottom}",
        rf"\frac{{{top}}}{{{bottom}}}",
        rf"\dfrac{{{top * factor}}}{{{bottom * factor}}}",
    ]
    if top > bottom > 1:
        whole, rest = divmod(top, bottom)
        forms += [f"{whole} {rest}/{bottom}", rf"{whole}\frac{{{rest}}}{{{bottom}}}"]
    if 10**40 % bottom == 0:
        decimal = Context(prec=28).divide(top, bottom)  # reasoning-gym lowers the global precision.
        digits, exponent = f"{decimal:e}".split("e")
        forms += [f"{decimal:f}", f"0{decimal:f}", f"{decimal:,f}", f"{decimal:,f}".replace(",", "{,}")]
        forms += [f"{decimal:e}", rf"{digits} \times 10^{{{exponent}}}", f"{digits} x 10^{exponent}"]
    return rng.choice(["-", "−"]) * (number < 0) + rng.choice(forms)


def scores(answer, reference, rng):
    reply = rng.choice(["<answer>{}</answer>", r"<think>\boxed{{1}}</think> So \boxed{{{}}}."]).format(answer)
    return same_value(final_answer(reply), reference, QUESTION)


def test_a_number_scores_in_every_spelling():
    rng = random.Random(0)
    for _ in range(1000):
        number = value(rng)
        answer, reference = rng.choice(FRAMES).format(spelled(number, rng)), spelled(number, rng)
        assert scores(answer, reference, rng), (answer, reference)


def test_a_changed_number_scores_in_no_spelling():
    rng = random.Random(1)
    for _ in range(1000):
        number, nudge = value(rng), Fraction(1, 10 ** rng.randint(0, 12))
        changed = rng.choice([-number, 10 * number, 1 / number, number + nudge, number * (1 + nudge)])
        answer, reference = rng.choice(FRAMES).format(spelled(changed, rng)), spelled(number, rng)
        assert not scores(answer, reference, rng), (answer, reference)


def test_words_that_change_or_hedge_a_number_spoil_it():
    rng = random.Random(2)
    for spoiler in SPOILERS:
        for number in ("8", *(spelled(value(rng), rng) for _ in range(5))):
            assert not scores(spoiler.format(number), number, rng), spoiler.format(number)


def test_a_formula_scores_only_with_its_own_numbers():
    rng = random.Random(3)
    families = [
        [r"{a}\sqrt{{{b}}}", "{a} sqrt({b})", "{a}√{b}", r"\sqrt{{{a}^2 \cdot {b}}}"],
        [r"\frac{{{a}\pi}}{{{b}}}", "{a}pi/{b}", "{a}*π/{b}"],
        ["{a}x^2+{b}", "{b} + {a}x²", "y = {a}*x**2 + {b}"],
        ["{a}, {b}", "{b} and {a}", "x = {a} or x = {b}"],
        ["[{a}, {b})", r"{a} \le x < {b}", r"x \in \left[{a}, {b}\right)"],
    ]
    for family in families:
        for answer, reference in rng.sample(list(permutations(family, 2)), 3):
            a, b = rng.randint(2, 9), rng.choice([11, 13, 17])
            reference = reference.format(a=a, b=b)
            assert scores(answer.format(a=a, b=b), reference, rng), (answer, reference)
            assert not scores(answer.format(a=a, b=f"{b}.000000001"), reference, rng), (answer, reference)


def test_no_anagram_of_a_word_scores():
    for word in ("no", "dog", "try", "east", "BCD"):
        anagrams = ["".join(letters) for letters in permutations(word)]
        assert [other for other in anagrams if same_value(other, word)] == [word]


def test_a_jumble_of_notation_is_graded_without_an_error():
    rng = random.Random(4)
    pieces = r"1 2 0 .5 x e ( ) [ ] { } \{ \} \frac \sqrt \pm ^ _ ! / - = < , : | % ° $ or cm \in \cup ½"
    for _ in range(3000):
        jumble = rng.choice(["", " "]).join(rng.choices(pieces.split(), k=rng.randint(1, 6)))
        assert not same_value(jumble, "(7, 7)") and not same_value("x < 7, 7", jumble), jumble


@pytest.mark.parametrize("name", ["gsm8k/test.jsonl", "aime/problems.jsonl", "geoqa/problems.jsonl"])
def test_real_references_match_their_value_in_any_spelling_and_no_other(real_data, name):
    rng = random.Random(5)
    for line in (real_data / name).read_bytes().splitlines():
        reference = json.loads(line)["answer"].split("####")[-1].strip()
        number = Fraction(re.sub(r",|\^\\circ", "", reference))
        assert scores(reference, reference, rng) and is_readable(reference), reference
        assert scores(f"The answer is {spelled(number, rng)}.", reference, rng), reference
        assert not scores(spelled(number + Fraction(1, 10**9), rng), reference, rng), reference


def test_the_manuals_examples_are_graded_as_it_says():
    text = (ROOT / "docs/settings.md").read_text().partition("### Maths")[2]
    table = re.findall(r"^\| [\w ]+ \| `(.+?)` \| (.+) \| (.+) \|$", text, re.M)
    assert len(table) > 10
    for reference, *cells in table:
        for cell, right in zip(cells, (True, False), strict=True):
            for answer in re.findall("`(.+?)`", cell):
                assert same_value(answer, reference, "How many apples?") == right, (answer, reference)


def test_the_manuals_replies_count_as_it_says():
    text = (ROOT / "docs/settings.md").read_text().partition("### Which answer")[2].partition("### Maths")[0]
    table = re.findall(r"^\| [\w ]+ \| (`.+) \| (.+) \|$", text, re.M)
    assert len(table) > 4
    for cells in table:
        for cell, right in zip(cells, (True, False), strict=True):
            for reply in re.findall("`(.+?)`", cell):
                assert same_value(final_answer(reply), "8") == right, reply
