"""Finds a reply's answer. It counts only if it is the last, whole, alone and outside any draft."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from freshper.grading.compare import same_value
from freshper.grading.grammar import attach_unit
from freshper.grading.spelling import NUMBER_WORDS

MAX_LISTED_ANSWERS = 20
# How many characters before an answer are read: to join it to an earlier one, and to find what spoils it.
_CONTEXT_LENGTH = 200
_NEAR_LENGTH = 60

_THINK_TAG = re.compile(r"<\s*+(?P<closing>/?)\s*think(?:ing)?\s*>", re.I)
_OPENING_TAG = re.compile(r"<\s*answer\s*>", re.I)
_CLOSING_TAG = re.compile(r"<\s*/\s*answer\s*>", re.I)
_BOX = re.compile(r"\\(?:boxed|fbox)\s*(?:\{|\Z|(?=\d))")  # also one that is cut off or lacks its braces
_TAG_OR_BOX = re.compile(f"{_OPENING_TAG.pattern}|{_BOX.pattern}", re.I)
_BRACE_OR_ESCAPE = re.compile(r"\\.|[{}]")

_LINE_BREAK = re.compile(r"\\[\\\[\]]|\$\$|\\q?quad|</?\w+>|---+")
_LAYOUT = re.compile(
    r"""\\(?:text\w*|math\w+|mbox|boldsymbol|color\{\w+\})\ ?\{(?:([^{}]*)\})?  # a font; its text is kept
    | \\(?:begin|end)\{[\w*]+\}
    | \\(?:displaystyle|[lL]arge|\w*square|[(),;:!$\ ])                         # sizes, spaces and delimiters
    | [$&~]
    | \*\* | ^>\  | ^\ *[-*]\ (?=\$|\\\(|\*\*)                                  # Markdown
    """,
    re.MULTILINE | re.VERBOSE,
)

# The prose around an answer may deny it, offer another or make it part of a larger value.
_DOUBT = r"\b(?:maybe|perhaps|possibly|or(?!\ rather|\ equivalently))\b"
_SPOILED_BEFORE = re.compile(
    rf"""(?:
      (?:\bnot|n['’]t|\bnever|\bcannot|{_DOUBT},?)                  # a denial or a doubt ...
        (?:\s+(?:be|equal|to|think|the|answer|it|is|\w\ ?=))*       # ... and the words that lead on from it
    | \b(?:than|at\ least|at\ most|(?<!left\ )over|under|(?:above|below)\ (?!\n)|up\ to     # a bound
        | except|\w+thing\ but                                                              # an exclusion
        | negative|minus|plus|twice|double|(?:half|root|square)\ of                         # an operation
        | (?:wrong|incorrect)\ answer(?:\ is|:)?)
    | [+×·<≠≤≥∉] | (?<![-=])> | [<>!]=                              # a sign, but not the arrows -> and =>
    | \\(?:[nlg]eq?(?:slant)?|[lg]t|not\ ?(?:=|\\\w+)|times|cdot)   # the same in LaTeX
    )\s*\Z""",
    re.IGNORECASE | re.VERBOSE,
)
_SPOILED_AFTER = re.compile(
    rf"""\A\s*(?:                                                   # Right after the answer:
        [?万亿]                                                     # a question mark or a Chinese multiplier
      | (?:times|over|mod|of)\ \d | at\ (?:least|most) | to\ the\ (?:\w+\ )?power
      | (?:and\ (?:a|one)\ |times\ )?(?:{"|".join(NUMBER_WORDS)}|\w*illion)s?\b(?!-)    # "and a half"
      | does\ ?n.?t\ work
      | (?:squared|cubed|factorial|pi|plus|minus|divided|multiplied|fails)\b
      | [.,;(]?\s*(?:or\b|but\b|no[,.]))                            # an alternative or an objection
    | (?:\A|\b(?:that|this|it|which|answer))\s*(?:is|was|['’]s|seems|can)\ ?    # Later: "that is wrong"
        (?:wrong|incorrect|false|a\ mistake|(?:not|n?['’]t)\ (?:be\ )?(?:right|correct|the\ answer))
    | \b(?:maybe|perhaps|oops|sorry|(?<!to\ )wait|actually|correction|I\ meant?|my\ mistake)\b""",
    re.IGNORECASE | re.VERBOSE,
)
_RESTATED_ANSWER = re.compile(r"[Aa]nswer(?: is|:)[\s:(]*(-?\d+|[A-J]\b(?! \w))")

# A box is also a piece of LaTeX, so it must be no operand on its line.
_OPERAND_BEFORE = re.compile(
    r"""(?: [-−±÷*/^_√({\[|] | \d                       # an operator, an opening bracket or a digit
          | (?:\d|\b[A-J])\ *(?:,|and|to|times)         # an earlier item of a list or range
          | \\(?!approx|equiv|(?:in|to)\b|impl|there|\w*arrow)[A-Za-z]+     # a command that is no relation
        )\ *\Z
      | (?:[)}]|\d[.:]|\b[a-z])\Z                       # with no space between: a factor, or digits
    """,
    re.VERBOSE,
)
_OPERAND_AFTER = re.compile(
    r"""[!A-Za-z] | [.:]\d                              # with no space between: a factor, or more digits
      | \ *(?: [+±×·÷*^_√|<>≠≤≥{\d²³¼-¾]                # an operator or a digit
          | [-−/(](?!\ ?[A-Za-z]{3})                    # a dash, slash or bracket, unless a word follows
          | \\(?!pmod|approx|check)[A-Za-z]             # a command
          | [B-HJ-Zb-z]\b                               # a variable, but not "a" or "I"
          | (?:,|and|to)\ *(?:-?\d|[A-H]\b))            # a further item of a list or range
    """,
    re.VERBOSE,
)

# What stands between two answers makes them a list, moves on from the first, or offers both.
_JOINS = re.compile(r"(?:[\s.,;=]|and|or)*(?:\w(?:_\w)?\s*=\s*)?")
_MOVES_ON = re.compile(r"[.!:]\s|\n|\b(?:wait|oops|no|wrong|actually|rather|sorry|meant?|but|so)\b", re.I)
_OFFERS = re.compile(rf"(?:{_DOUBT}|\b(?:also|could|might|may|another|alternatively)\b)[^.\n]*\s*\Z", re.I)


class _Candidate(NamedTuple):
    """An `<answer>` tag or a box, with its span in the reply."""

    start: int
    end: int
    content: str
    is_box: bool


def final_answer(reply: str) -> str | None:
    r"""Return the last `<answer>` or `\boxed{}`, if it counts. Different values side by side are one list."""
    answers = [_after_last_opening(text) for text in _valid_answers(without_drafts(reply), _TAG_OR_BOX)]
    if answers and _BOX.search(answers[-1]):  # Inside a tag that holds a box, the box counts.
        boxed = _valid_answers(answers.pop(), _BOX)
        if not boxed:
            return None
        answers += boxed
    if not answers or not answers[-1]:
        return None
    if all(same_value(answer, answers[-1]) for answer in answers):
        return answers[-1]
    return ", ".join(answers)


def last_answer(reply: str, strict: bool = False) -> str | None:
    """Return the text of the last `<answer>`, if it counts. If `strict`, a stray opening tag stays in it."""
    answers = set(_valid_answers(without_drafts(reply), _OPENING_TAG))
    if not strict:
        answers = set(map(_after_last_opening, answers))
    if len(answers) != 1:
        return None
    return answers.pop() or None


def tagged(tag: str, reply: str) -> list[str]:
    """Return the text of every `<tag>...</tag>` that is not empty, in order."""
    opening, closing = rf"<\s*{tag}\s*>", rf"<\s*/\s*{tag}\s*>"
    found = re.findall(rf"{opening}((?:(?!{opening}).)*?){closing}", reply, re.IGNORECASE | re.DOTALL)
    return [text.strip() for text in found if text.strip()]


def without_drafts(reply: str) -> str:
    """Remove what is inside `<think>`, or before a lone `</think>`. An unclosed draft runs to the end.

    A draft that holds an answer also withdraws all before it, as that answer is the later one.
    """
    kept: list[str] = []
    depth = position = 0
    for tag in _THINK_TAG.finditer(reply):
        text = reply[position : tag.start()]
        if depth == 0 and not tag["closing"]:
            kept.append(text)
        elif depth == 0 or _TAG_OR_BOX.search(text):
            kept.clear()
        depth = max(0, depth - 1) if tag["closing"] else depth + 1
        position = tag.end()
    if depth == 0:
        kept.append(reply[position:])
    elif _TAG_OR_BOX.search(reply, position):
        kept.clear()
    return " ".join(kept)


def _after_last_opening(answer: str) -> str:
    """Drop what precedes a second opening tag, as in "I must use <answer> tags: <answer>7</answer>"."""
    return _OPENING_TAG.split(answer)[-1].strip()


def _valid_answers(text: str, opening: re.Pattern[str]) -> list[str]:
    """Return the last answer, after any that form a list with it, or nothing if one of them is spoiled."""
    candidates = list(_find_candidates(text, opening))
    if not candidates or not candidates[-1].content:
        return []
    after = _without_layout(text[candidates[-1].end :])
    last_content = candidates[-1].content.replace(",", "")
    if any(restated not in last_content for restated in _RESTATED_ANSWER.findall(after)):
        return []

    # Go back from the last answer until one replaces all that came before it.
    remaining = [candidate for candidate in candidates if candidate.content]
    answers: list[str] = []
    while len(answers) < MAX_LISTED_ANSWERS:
        current = remaining.pop()
        previous = remaining[-1] if remaining else None
        context_start = max(current.start - _CONTEXT_LENGTH, previous.end if previous else 0)
        before = _without_layout(text[context_start : current.start])
        is_joined = previous is not None and _JOINS.fullmatch(before) is not None
        answer = current.content
        if opening is not _OPENING_TAG:  # Only in maths does a unit after the answer belong to it.
            answer, after = attach_unit(answer, after)
        if _is_spoiled(current, before, after, is_joined):
            return []
        answers.insert(0, answer)
        if previous is None or _replaces(current, previous, before, is_joined):
            return answers
        after = "" if is_joined else before
    return []


def _is_spoiled(candidate: _Candidate, before: str, after: str, is_joined: bool) -> bool:
    # In "3 + 5 = 8 \boxed{8}" the box only repeats the result, and is no factor of it.
    near = before.replace(f"= {candidate.content} ", "= ")[-_NEAR_LENGTH:]
    if candidate.is_box and (_OPERAND_BEFORE.search(near) or _OPERAND_AFTER.match(after)):
        return True
    if _SPOILED_AFTER.search(after):
        return True
    return not is_joined and _SPOILED_BEFORE.search(near) is not None


def _replaces(current: _Candidate, previous: _Candidate, between: str, is_joined: bool) -> bool:
    """Return whether an answer takes the place of the one before it, rather than standing beside it."""
    is_tag_after_box = previous.is_box and not current.is_box
    moves_on = not is_joined and _MOVES_ON.search(between) is not None
    return (is_tag_after_box or moves_on) and not _OFFERS.search(between)


def _find_candidates(text: str, opening: re.Pattern[str]) -> Iterator[_Candidate]:
    """Yield each outermost tag or box. An unclosed one has no content, and is the last."""
    opener = opening.search(text)
    while opener:
        is_box = not opener[0].startswith("<")
        closer = _closing_brace(text, opener.end()) if is_box else _CLOSING_TAG.search(text, opener.end())
        if closer is None:
            yield _Candidate(opener.start(), len(text), "", is_box)
            return
        yield _Candidate(opener.start(), closer.end(), text[opener.end() : closer.start()].strip(), is_box)
        opener = opening.search(text, closer.end())


def _closing_brace(text: str, start: int) -> re.Match[str] | None:
    depth = 1
    for brace in _BRACE_OR_ESCAPE.finditer(text, start):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if depth == 0:
            return brace
    return None


def _without_layout(prose: str) -> str:
    """Return the prose without fonts and delimiters, and with each gap as one space or one line break."""
    prose = _LINE_BREAK.sub("\n", prose)
    prose = _LAYOUT.sub(r" \1 ", prose)
    return re.sub(r"\s+", lambda gap: "\n" if "\n" in gap[0] else " ", prose)
