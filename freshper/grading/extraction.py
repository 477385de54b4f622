"""Where a reply keeps its answer. It counts only if it is the last, whole, alone and outside any draft."""

import re
from collections.abc import Iterator

from freshper.grading.quantities import same_value
from freshper.grading.statements import with_unit
from freshper.grading.words import AMOUNTS

_REACH, _MOST_ITEMS = 200, 20
_THINK = re.compile(r"<\s*+(/?)\s*think(?:ing)?\s*>", re.I)
_OPENING, _CLOSING = re.compile(r"<\s*answer\s*>", re.I), re.compile(r"<\s*/\s*answer\s*>", re.I)
_BOX = re.compile(r"\\(?:boxed|fbox)\s*(?:\{|\Z|(?=\d))")
_TAG_OR_BOX = re.compile(f"{_OPENING.pattern}|{_BOX.pattern}", re.I)
_LINE_BREAK = re.compile(r"\\[\\\[\]]|\$\$|\\q?quad|</?\w+>|---+")
_LAYOUT = re.compile(
    r"""\\(?:text\w*|math\w+|mbox|boldsymbol|color\{\w+\})\ ?\{(?:([^{}]*)\})? | \\(?:begin|end)\{[\w*]+\}
    | \\(?:displaystyle|[lL]arge|\w*square|[(),;:!$\ ]) | [$&~] | \*\* | ^>\  | ^\ *[-*]\ (?=\$|\\\(|\*\*)""",
    re.M | re.X,
)
# The prose around an answer, less its layout, may deny it, offer another or make it part of a larger value.
_DOUBT = r"\b(?:maybe|perhaps|possibly|or(?!\ rather|\ equivalently))\b"
_SPOILED_BEFORE = re.compile(
    rf"""(?:(?:\bnot|n['’]t|\bnever|\bcannot|{_DOUBT},?)(?:\s+(?:be|equal|to|think|the|answer|it|is|\w\ ?=))*
    | \b(?:than|at\ least|at\ most|(?<!left\ )over|under|(?:above|below)\ (?!\n)|up\ to|except|\w+thing\ but
      | negative|minus|plus|twice|double|(?:half|root|square)\ of|(?:wrong|incorrect)\ answer(?:\ is|:)?)
    | [+×·<≠≤≥∉] | (?<![-=])> | [<>!]= | \\(?:[nlg]eq?(?:slant)?|[lg]t|not\ ?(?:=|\\\w+)|times|cdot))\s*\Z""",
    re.I | re.X,
)
_SPOILED_AFTER = re.compile(
    rf"""\A\s*(?:[?万亿] | (?:times|over|mod|of)\ \d | at\ (?:least|most) | to\ the\ (?:\w+\ )?power
      | (?:and\ (?:a|one)\ |times\ )?(?:{"|".join(AMOUNTS)}|\w*illion)s?\b(?!-) | does\ ?n.?t\ work
      | (?:squared|cubed|factorial|pi|plus|minus|divided|multiplied|fails)\b|[.,;(]?\s*(?:or\b|but\b|no[,.]))
    | (?:\A|\b(?:that|this|it|which|answer))\s*(?:is|was|['’]s|seems|can)\ ?
      (?:wrong|incorrect|false|a\ mistake|(?:not|n?['’]t)\ (?:be\ )?(?:right|correct|the\ answer))
    | \b(?:maybe|perhaps|oops|sorry|(?<!to\ )wait|actually|correction|I\ meant?|my\ mistake)\b""",
    re.I | re.X,
)
# A box is also a piece of LaTeX, so it must be no operand on its line.
_OPERAND_BEFORE = re.compile(
    r"(?:[-−±÷*/^_√({\[|]|\d|(?:\d|\b[A-J]) *(?:,|and|to|times)|\\(?!approx|equiv|(?:in|to)\b|impl|there"
    r"|\w*arrow)[A-Za-z]+) *\Z|(?:[)}]|\d[.:]|\b[a-z])\Z"
)
_OPERAND_AFTER = re.compile(
    r"[!A-Za-z]|[.:]\d| *(?:[+±×·÷*^_√|<>≠≤≥{\d²³¼-¾]|[-−/(](?! ?[A-Za-z]{3})|\\(?!pmod|approx|check)[A-Za-z]"
    r"|[B-HJ-Zb-z]\b|(?:,|and|to) *(?:-?\d|[A-H]\b))"
)
_JOINER = re.compile(r"(?:[\s.,;=]|and|or)*(?:\w(?:_\w)?\s*=\s*)?")
_MOVING_ON = re.compile(r"[.!:]\s|\n|\b(?:wait|oops|no|wrong|actually|rather|sorry|meant?|but|so)\b", re.I)
_OFFERING = re.compile(rf"(?:{_DOUBT}|\b(?:also|could|might|may|another|alternatively)\b)[^.\n]*\s*\Z", re.I)
_RESTATED = re.compile(r"[Aa]nswer(?: is|:)[\s:(]*(-?\d+|[A-J]\b(?! \w))")


def without_drafts(reply: str) -> str:
    """Without what is inside `<think>`, or before a lone `</think>`. An unclosed draft runs to the end.

    A draft that holds an answer also withdraws all before it, as that answer is the later one.
    """
    kept, depth, position = list[str](), 0, 0
    for tag in _THINK.finditer(reply):
        text = reply[position : tag.start()]
        if depth == 0 and not tag[1]:
            kept.append(text)
        elif depth == 0 or _TAG_OR_BOX.search(text):
            kept.clear()
        depth, position = max(0, depth - 1) if tag[1] else depth + 1, tag.end()
    if depth:
        return "" if _TAG_OR_BOX.search(reply, position) else " ".join(kept)
    return " ".join([*kept, reply[position:]])


def tagged(tag: str, reply: str) -> list[str]:
    """The text of every non-empty `<tag>...</tag>`, in order."""
    opening, closing = rf"<\s*{tag}\s*>", rf"<\s*/\s*{tag}\s*>"
    found = re.findall(rf"{opening}((?:(?!{opening}).)*?){closing}", reply, re.IGNORECASE | re.DOTALL)
    return [text.strip() for text in found if text.strip()]


def last_answer(reply: str, strict: bool = False) -> str | None:
    """The text of the last `<answer>`, if that counts. Unless `strict`, it starts at the last opening tag."""
    items = _standing(without_drafts(reply), _OPENING)
    texts = {item if strict else _OPENING.split(item)[-1].strip() for item in items}
    return texts.pop() if len(texts) == 1 and all(texts) else None


def final_answer(reply: str) -> str | None:
    r"""The last `<answer>` or `\boxed{}`, if that counts. Different values side by side are one list."""
    items = [_OPENING.split(item)[-1].strip() for item in _standing(without_drafts(reply), _TAG_OR_BOX)]
    if items and _BOX.search(items[-1]):
        items[-1:] = _standing(items[-1], _BOX) or [""]
    if not (items and items[-1]):
        return None
    return items[-1] if all(same_value(item, items[-1]) for item in items) else ", ".join(items)


def _standing(text: str, opening: re.Pattern[str]) -> list[str]:
    """The last answer, after those that it stands beside. Nothing if any is broken or spoiled."""
    marks = list(_marks(text, opening))
    if not marks or not marks[-1][2]:
        return []
    marks, items = [mark for mark in marks if mark[2]], list[str]()
    after = _bare(text[marks[-1][1] :])
    if any(number not in marks[-1][2].replace(",", "") for number in _RESTATED.findall(after)):
        return []
    while len(items) < _MOST_ITEMS:
        start, _, content = marks.pop()
        before = _bare(text[max(start - _REACH, marks[-1][1] if marks else 0) : start])
        is_box, is_joined = text[start] != "<", marks and _JOINER.fullmatch(before)
        near = before.replace(f"= {content} ", "= ")[-60:]  # In 3 + 5 = 8 \boxed{8}, the box only repeats.
        if opening is not _OPENING:
            content, after = with_unit(content, after)
        is_operand = is_box and (_OPERAND_AFTER.match(after) or _OPERAND_BEFORE.search(near))
        if is_operand or _SPOILED_AFTER.search(after) or (not is_joined and _SPOILED_BEFORE.search(near)):
            return []
        items.insert(0, content)
        # A tag replaces a box, and a new sentence or a correction replaces either, unless it offers a choice.
        is_tag_after_box = marks and not is_box and text[marks[-1][0]] != "<"
        replaces = is_tag_after_box or (not is_joined and _MOVING_ON.search(before))
        if not marks or (replaces and not _OFFERING.search(before)):
            return items
        after = "" if is_joined else before
    return []


def _marks(text: str, opening: re.Pattern[str]) -> Iterator[tuple[int, int, str]]:
    """The start, end and content of each outermost tag or box. An unclosed one is empty, and the last."""
    end = 0
    while opener := opening.search(text, end):
        closer = (_CLOSING.search if opener[0][0] == "<" else _closing_brace)(text, opener.end())
        end, content = (closer.end(), text[opener.end() : closer.start()]) if closer else (len(text), "")
        yield opener.start(), end, content.strip()


def _closing_brace(text: str, start: int) -> re.Match[str] | None:
    depth = 1
    for brace in re.compile(r"\\.|[{}]").finditer(text, start):
        if (depth := depth + (brace[0] == "{") - (brace[0] == "}")) == 0:
            return brace
    return None


def _bare(prose: str) -> str:
    prose = _LAYOUT.sub(r" \1 ", _LINE_BREAK.sub("\n", prose))
    return re.sub(r"\s+", lambda gap: "\n" if "\n" in gap[0] else " ", prose)
