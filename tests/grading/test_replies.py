"""Whole replies, played through the settings. The right scores are model-labelled."""

import random
import time

import pytest

from freshper.envs import make
from freshper.grading.compare import is_readable

STATE_EIGHT = [
    r"The final answer is $\boxed{8}$.",
    r"\[ x = \boxed{8} \]",
    r"**\boxed{8}** apples",
    r"Final Answer: The final answer is $\boxed{8}$. I hope it is correct.",
    "So we get \\(\\boxed{8}\\).\n\n**Final answer**\n\n$$\n\\boxed{8}\n$$",
    "3 + 5 = 8\n\n\\boxed{8}",
    "---\n\n### ✅ Answer:\n\n> $\\boxed{8}$\n\n---",
    "- $\\boxed{8}$",
    r"\begin{align*} y &= 2 \cdot 4 \\ &= \boxed{8}. \end{align*}",
    r"$2x = 16 \implies x=\boxed{8}$",
    r"$2x = 16 \Rightarrow \boxed{x = 8}$",
    r"$15 \equiv \boxed{8} \pmod{7}$",
    r"$7.9 \approx \boxed{8}$ $\blacksquare$",
    r"\[ \text{Answer: } \mathbf{\boxed{8}} \]",
    r"She pays \(\$\boxed{8}\) per visit.",
    r"It takes about $\boxed{8}$ hours in all.",
    r"The area is \(\boxed{8}\) square centimeters.",
    r"The area is $\boxed{8} \text{ cm}^2$.",
    r"The angle is $\boxed{8}^\circ$.",
    r"It goes at \boxed{8} m/s.",
    r"Ada has $\boxed{8}$ more marbles than Ben.",
    r"She rings \boxed{8} times a day, and scores \boxed{8} points.",
    r"The number of pupils who do not swim is $\boxed{8}$.",
    r"So \boxed{8} pupils got the sum wrong and did not pass.",
    r"There are \boxed{8} red or blue balls.",
    r"The number of red or blue balls is \boxed{8}.",
    r"It is not 5, it is \boxed{8}.",
    r"Thus $\boxed{8}$ is our answer!",
    r"The cost (in dollars) is \boxed{8} (since 3 + 5 = 8).",
    "\\boxed{8}\n\n2 checks follow. First, 8 - 3 = 5.",
    r"\boxed{8}. The answer is 8.",
    r"The side of the square is \boxed{8}. No other length fits.",
    r"She has \boxed{8} minutes to wait. The first guess is wrong.",
    r"\[ 3 + 5 = 8 \] \[ \boxed{8} \]",
    r"It is \boxed{8} miles, a long way.",
    r"3 + 5 = 8 \boxed{8}",
    "She has 8 left over\n<answer>8</answer>",
    r"It costs \$\boxed{8}/day.",
    r"答案是 $\boxed{8}$。",
    r"I put it in \boxed{} as asked: \boxed{8}",
    r"\boxed{8} \boxed{8}",
    r"\boxed{\frac{16}{2}} = \boxed{8}",
    r"\boxed{\boxed{8}}",
    r"\fbox{8}",
    r"\boxed{5}. Wait, that is wrong. The answer is \boxed{8}.",
    r"\boxed{5} is wrong, so \boxed{8}",
    r"\boxed{5}, or rather \boxed{8}",
    r"\boxed{5}. Oops, I meant \boxed{8}",
    "Step 1 gives \\boxed{5}.\nAdding 3 gives \\boxed{8}.",
    "\\[ \\boxed{8.0} \\]\n<answer>8 apples</answer>",
    "3 + 5 = 8 <answer>8</answer>",
    "<reasoning>3 + 5</reasoning>\n<answer>\n8\n</answer>",
    r"<answer>So she has $\boxed{8}$ apples.</answer>",
    "I must use <answer></answer> tags. <answer>8</answer>",
    "I must use <answer> tags. <answer>8</answer>",
    "<answer>5</answer> No, I slipped. <answer>8</answer>",
    r"<think>Maybe \boxed{5} or \boxed{7}? Wait.</think>\boxed{8}",
    r"Perhaps \boxed{7}, but no.</think> It is \boxed{8}.",
    r"\boxed{8} <think>That adds up.</think> Done.",
]
BROKEN_OR_WITHDRAWN = [
    r"\boxed{8}. Oops, I meant \boxed{9",
    r"\boxed{8} fails, so \boxed{}",
    r"\boxed{8}. Then \boxed{\frac{1}{2}",
    r"\boxed{8}. Then \boxed",
    r"\boxed{8}. Then $\boxed 9$",
    r"\boxed{8}. Then \fbox{9}",
    r"\boxed{8}. Then <answer>9",
    r"\boxed{8",
    r"<answer>\boxed{8}",
    r"<answer>\boxed{8}. Then \boxed{9</answer>",
    "<answer>8</answer> Then <answer>9",
    "<answer>8</answer> Then <answer> </answer>",
    r"<answer>8</answer> Then \boxed{9}",
    r"\boxed{8} is wrong.",
    r"\boxed{8} fails.",
    r"\boxed{8} does not work.",
    r"\boxed{8}. Sorry, 9.",
    r"Wrong answer: \boxed{8}",
    r"\boxed{8}. No, 9.",
    r"\boxed{8}. Hmm, that can't be right.",
    "\\boxed{8}\n\nWait, I forgot one, so it is 9.",
    r"\boxed{8}. Adding one, the final answer is $9$.",
    r"\boxed{8}, but",
    "<answer>8</answer> Actually, 9.",
]
DRAFTED = [
    r"<think>Perhaps \boxed{8}, but",
    r"<think>So \boxed{8}.",
    r"<think>So \boxed{8}.</think>",
    r"So \boxed{8}.</think>I cannot tell.",
    r"<think>a</think><think>So \boxed{8}",
    r"\boxed{8}<think>No, \boxed{9}</think>",
    r"\boxed{8}<think>No, \boxed{9",
]
NOT_ALONE = [
    r"\boxed{5} or maybe \boxed{8}",
    r"\boxed{8} or maybe \boxed{5}",
    r"\boxed{5} or \boxed{8}",
    r"\boxed{5}. Or \boxed{8}.",
    r"\boxed{5}. \boxed{8}.",
    "\\[\\boxed{5}\\]\n\\[\\boxed{8}\\]",
    r"\boxed{5} if n is odd, and otherwise \boxed{8}",
    r"It could be \boxed{5}. It could also be \boxed{8}.",
    r"\boxed{5}. Alternatively, we get \boxed{8}.",
    r"\boxed{5} = \boxed{8}",
    r"\boxed{5} or <answer>8</answer>",
    "<answer>5</answer> or <answer>8</answer>",
    "<answer>5</answer><answer>8</answer>",
    r"5 or \boxed{8}",
    r"5, \boxed{8}",
    r"between 5 and \boxed{8}",
    r"\boxed{8} (or 9)",
    r"\boxed{8} or more",
    r"\boxed{8}, 9",
    r"Maybe \boxed{8}",
    r"Is it \boxed{8}?",
    r"It cannot be $\boxed{8}$.",
    r"It is \textbf{not} equal to \boxed{8}.",
    r"I don't think the answer is \boxed{8}.",
    "It is not\n\\[\\boxed{8}\\]",
    "It is not <answer>8</answer>",
    r"x \neq \boxed{8}",
    r"x != \boxed{8}",
    r"x \not= \boxed{8}",
    r"x > \boxed{8}",
    r"$x \leq \boxed{8}$",
    "x >= <answer>8</answer>",
    r"\boxed{8} < x",
    r"less than \boxed{8}",
    r"at least \boxed{8}",
    r"half of \boxed{8}",
    r"\frac{\boxed{8}}{3}",
    r"\frac{3}{\boxed{8}}",
    r"\sqrt{\boxed{8}}",
    r"\sqrt[3]{\boxed{8}}",
    r"\log \boxed{8}",
    r"\sin(\boxed{8})",
    r"\left(3, \boxed{8}\right)",
    r"-\boxed{8}",
    r"\pm\boxed{8}",
    r"3 + \boxed{8}",
    r"3 \times \boxed{8}",
    r"2^{\boxed{8}}",
    r"2**\boxed{8}",
    r"1\boxed{8}",
    r"0.\boxed{8}",
    r"\boxed{8} + \boxed{8}",
    r"\boxed{8}\pi",
    r"\boxed{8}\,\sqrt{2}",
    r"\boxed{8}x",
    r"x\boxed{8}",
    r"\boxed{8}½",
    r"\boxed{8} percent of 50",
    r"anything but \boxed{8}",
    r"x \not\in \boxed{8}",
    r"\boxed{8}i",
    r"\boxed{8}K",
    r"\boxed{8}ab",
    r"\boxed{8}.5",
    r"\boxed{8}!",
    r"\boxed{8}^2",
    r"\boxed{8}_9",
    r"\boxed{8} - 1",
    r"\boxed{8}/3",
    r"\boxed{8}(x + 1)",
    r"\boxed{8} \times 10^3",
    r"\boxed{8} million",
    r"$\boxed{8}\text{ thousand}$ dollars",
    r"**\boxed{8}** dozen eggs",
    r"\boxed{8} decades",
    r"\boxed{8} thirds",
    r"\boxed{8} and a half",
    r"\boxed{8} hours and 30 minutes",
    r"\boxed{8} squared",
    r"\boxed{8} to the power of 2",
    "<answer>8</answer> million",
]
OPTIONS = "Which conducts best?\nA. iron\nB. copper\nC. glass or wood\nReply with a letter."


@pytest.fixture
def score(maths, jsonl):
    def play(reference, reply, question="How many apples has she?", **rules):
        env = maths(jsonl([{"question": question, "answer": reference}]), **rules)
        env.reset()
        return env.step(reply).reward

    return play


@pytest.mark.parametrize("reply", STATE_EIGHT)
def test_an_ordinary_right_reply_scores(score, reply):
    assert (score("8", reply), score("5", reply)) == (1, 0)


@pytest.mark.parametrize("reply", BROKEN_OR_WITHDRAWN + DRAFTED + NOT_ALONE)
def test_only_a_last_answer_that_is_whole_alone_and_no_draft_scores(score, reply):
    assert score("8", reply) == 0


@pytest.mark.parametrize(
    ("reference", "reply", "right"),
    [
        ("4, 9", r"$x = \boxed{9}$ or $x = \boxed{4}$", 1),
        ("4, 9", r"\[ \boxed{4} \quad \text{and} \quad \boxed{9} \]", 1),
        ("4, 9", r"The roots are \boxed{4} and also \boxed{9}.", 1),
        ("4, 9", r"\boxed{4} + \boxed{9}", 0),
        ("4, 9", r"\boxed{4} and not \boxed{9}", 0),
        ("5 cm", r"\boxed{5} centimetres", 1),
        ("5 cm", r"\boxed{5} in total", 1),
        ("5 cm", r"\boxed{5} m", 0),
        ("5 cm", "<answer>5</answer> inches", 0),
        ("0.5", r"\boxed{50}\%", 1),
        ("0.5", r"\boxed{0.5}\%", 0),
        ("0.5", r"\boxed{0.5} percent", 0),
        ("2x", r"It is \boxed{2x} meters long.", 1),
        ("B", r"\boxed{B} (copper). Option A is incorrect.", 1),
        ("B", r"\boxed{B}. Answer: C", 0),
        ("B", r"\boxed{B} and C", 0),
        ("B", r"A, \boxed{B}", 0),
        ("B", "<answer>The correct option is B</answer>", 1),
    ],
)
def test_a_unit_or_another_box_beside_a_box_belongs_to_the_answer(score, reference, reply, right):
    assert score(reference, reply) == right


@pytest.mark.parametrize(
    ("answer", "asked"),
    [
        ("8 pairs", "How many pairs?"),
        ("8 decades", "In which decade?"),
        ("8 fails", "Count the fails."),
        ("8 berries", "What does a berry cost?"),
        ("8 sheep", "How many sheep?"),
        ("8 red crates", "One crate is red."),
        ("8 dozen", "How many dozens?"),
        ("1 nope", "Count each nope."),
    ],
)
def test_a_word_that_is_no_unit_counts_only_if_the_question_uses_it(score, answer, asked):
    reply = f"<answer>{answer}</answer>"
    assert (score(answer[0], reply), score(answer[0], reply, asked)) == (0, 1)


def test_the_question_cannot_make_a_unit_of_a_word_that_changes_the_value(score):
    for word in ("million", "squared", "abc", "less", "maybe", "thirds"):
        assert score("8", f"<answer>8 {word}</answer>", f"What of {word}?") == 0


@pytest.mark.parametrize(
    ("reference", "right", "wrong"),
    [
        ("1200", ["1 200", "01200", "$1200.00", r"1.2 \times 10^3"], ["1200.0000001"]),
        ("2/3", [r"0.\overline{6}"], ["0.666666"]),
        ("8", ["Ada has 8", "8 km/h", "8°"], ["not 8", "sqrt 8", "2x = 8", "8 squared", "8 and a half"]),
        (r"4\sqrt{7}", ["4√7"], []),
        ("x^2+1", ["1 + x²"], []),
        ("4, 9", ["x = 4 or x = 9"], ["4, 9, 16"]),
        ("0.5", ["50%"], ["0.5%"]),
        ("1", ["100%"], ["1%"]),
        ("1/2", ["50%"], ["1/2%"]),
        ("40", ["40%", "x = 40%"], ["0.4"]),
        ("x = 0.5", ["x = 50%"], ["x = 0.5%"]),
        ("a", ["(a)"], ["a - b", "a (b + c)"]),
        ("1000", [f"1{space}000" for space in " \u00a0\u2009\u202f~"] + [r"1\ 000", r"1\;000"], ["10 00"]),
        ("7", [r"\log_2 128"], ["0 007"]),
        ("2.5", ["2 100/200"], ["2 500"]),
        ("(x,y)=(4,1)", ["(4,1)", "y = 1, x = 4", "(y, x) = (1, 4)"], ["(1,4)", "1, 4", "(y,x)=(4,1)", "4"]),
        ("61_7", ["61_{7}"], ["61", "61_{8}", "617"]),
        ("3 (cats)", ["3", "3 cats"], ["4", "3 dogs", "3 cm"]),
        ("3 (million)", [], ["3"]),
        ("4米", ["4", "4 m"], ["4厘米", "4平方米", "40"]),
        ("4万", [], ["4"]),
        ("x+2y-3=0", ["2x+4y-6=0", "y = 3/2 - x/2", "3 = x + 2y"], ["2x+4y-3=0", "0=0", "x(x+2y-3)=0", "0"]),
        ("x + y < 3", ["x < 3 - y"], ["-x - y < -3"]),
        ("x = 5", ["5"], ["2x = 10", "x^2 = 25"]),
        ("(k-1) 3^{k}+2", ["2+(k-1)3^k"], ["2+(k-1)^3k", "2+k3^k"]),
        (
            "B",
            ["B: copper", "B)", "Option B", "(B) 12", r"\textbf{(B)}\ -3", "B. copper"],
            ["C: copper", "AB"],
        ),
        ("B", ["The answer is (b)."], ["B or C", "B, C", "B: copper or C: iron", "B. No, C", "not B", "B?"]),
        ("B: copper", ["B", "(B) Copper", "copper"], ["C", "B: iron", "C: copper", "iron"]),
        ("E. coli", ["E. Coli"], ["E"]),
        ("(A) + 1", ["1 + A"], ["A", "+ 1"]),
        ("(A) and (C)", ["A, C"], ["A"]),
    ],
)
def test_spellings_that_data_sets_use(score, reference, right, wrong):
    scores = {answer: score(reference, rf"\boxed{{{answer}}}") for answer in right + wrong}
    assert scores == dict.fromkeys(right, 1) | dict.fromkeys(wrong, 0)


def test_the_text_after_a_letter_must_be_that_options_own(score):
    answers = {"B. copper": 1, "B) Copper": 1, "B. iron": 0, "B. cop": 0, "A. copper": 0}
    assert {answer: score("B", f"<answer>{answer}</answer>", OPTIONS) for answer in answers} == answers
    assert score("C", r"\boxed{C: glass or wood}", OPTIONS) == score("B. copper", r"\boxed{B}", OPTIONS) == 1


def test_a_small_percentage_scores_where_the_question_asks_for_one(score):
    assert score("0.5", r"\boxed{0.5\%}", "What percentage is left?") == 1
    assert score("0.5", r"\boxed{0.5\%}", "Of all, 50 percent are red. What is the chance of red?") == 0


def test_a_setting_can_say_that_order_matters(score):
    answers = {"1, 2, 3": 1, "1,2 and 3.0": 1, "(1, 2, 3)": 1, "3, 1, 2": 0, r"\{3, 1, 2\}": 0, "1, 2": 0}
    assert {answer: score("1, 2, 3", rf"\boxed{{{answer}}}", ordered=True) for answer in answers} == answers
    assert score("1, 2, 3", r"\boxed{3, 1, 2}") == 1
    assert score("(1, 2, 3)", r"\boxed{(1, 2, 3)}", ordered=True) == 1


def test_a_reference_is_readable_if_another_spelling_can_score():
    assert all(map(is_readable, ["1,200", r"\frac12", "3 (cats)", "B: copper", "[0, 1)", "8 apples"]))
    assert not any(map(is_readable, [r"\int_0^1 x dx", "seven", "8 million", "", "E. coli", "1" * 501]))


@pytest.mark.parametrize("setting", ["gsm8k", "nq_search", "cliffwalking"])
def test_every_setting_takes_the_last_answer_if_it_is_whole_and_alone(setting):
    env = make(setting, scale="mini")

    def outcome(form):
        env.reset()
        right = f"<answer>{env.problem.answers[0]}</answer>" if hasattr(env, "problem") else env.solve()
        step = env.step(form.format(right=right, wrong="<answer>Left</answer>"))
        return step.reward, step.observation.text

    for form in ("{wrong}. No, {right}", "{right} {right}", "{wrong}</think>{right}"):
        assert outcome(form) == outcome("{right}"), form
    for form in ("{right}. No, {wrong}", "{wrong} or {right}", "{right} <answer>Le", "not {right}"):
        assert outcome(form) != outcome("{right}"), form


def test_a_search_in_a_draft_is_not_made():
    env = make("nq_search", scale="mini")
    env.reset()
    assert not env.step("<think>I could <search>Kala</search>").valid


def test_a_long_hostile_reply_is_graded_in_time(score):
    pieces = [
        r"\boxed{",
        r"\boxed{1} ",
        "<answer>",
        "<answer>1</answer>",
        "<think>",
        "<",
        " ",
        "\n",
        "{",
        "or ",
    ]
    pieces += ["not be ", "\\text{", "\\begin", "answer: ", "**a", "1 ", r"\boxed{1 m} m, ", "x = ", "<a"]
    rng = random.Random(0)
    floods = [piece * (100_000 // len(piece)) for piece in pieces] + ["".join(rng.choices(pieces, k=20_000))]
    start = time.process_time()
    for flood in floods:
        for reply in (flood + r"\boxed{7}", r"\boxed{7}<" + flood, f"<answer>{flood}</answer>"):
            assert score("8", reply) == 0
    assert time.process_time() - start < 10  # A pattern that backtracks takes minutes.
