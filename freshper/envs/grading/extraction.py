"""Where a reply keeps its answer."""

import re

_THINK = re.compile(r"<\s*(/?)\s*think(?:ing)?\s*>", re.IGNORECASE)
_LAYOUT = r"(?:[\s$]|\\[()\[\], ]|\\q?quad)"
_BETWEEN_ITEMS = re.compile(
    rf"(?:{_LAYOUT}|[,;]|and|or|\\text\s*\{{\s*(?:and|or)\s*\}})*(?:\w(?:_\w)?\s*={_LAYOUT}*)?"
)
# What binds to a box so that the box is only a part of the answer.
_BEFORE = re.compile(rf"(?:(?:\bnot|n't|\bnegative|\bminus|\d{_LAYOUT}+or){_LAYOUT}+|[-√/^]|\\sqrt\{{?)\Z")
_AFTER = re.compile(rf"[/^]\S|{_LAYOUT}+(?:squared|cubed|or{_LAYOUT}+-?\d+)")
_REACH = 40


def without_drafts(reply: str) -> str:
    """Without what is inside `<think>`. An unclosed one runs to the end.

    A lone `</think>` closes one that the chat template opened, so all before it is a draft.
    """
    kept: list[str] = []
    depth = position = 0
    for tag in _THINK.finditer(reply):
        if depth == 0 and tag[1]:
            kept.clear()
        elif depth == 0:
            kept.append(reply[position : tag.start()])
        depth, position = max(0, depth - 1) if tag[1] else depth + 1, tag.end()
    return " ".join(kept if depth else [*kept, reply[position:]])


def tagged(tag: str, reply: str) -> list[str]:
    """The text of every non-empty `<tag>...</tag>`, in order."""
    opening, closing = rf"<\s*{tag}\s*>", rf"<\s*/\s*{tag}\s*>"
    found = re.findall(rf"{opening}((?:(?!{opening}).)*?){closing}", reply, re.IGNORECASE | re.DOTALL)
    return [text.strip() for text in found if text.strip()]


def answers(reply: str) -> list[str]:
    """The text of every `<answer>` that is not a draft."""
    return tagged("answer", without_drafts(reply))


def final_answer(reply: str) -> str | None:
    r"""The last `<answer>`, else the last `\boxed{}`, outside drafts. Boxes side by side are one list."""
    if found := answers(reply):
        return _last_boxes(found[-1]) or found[-1]
    return _last_boxes(without_drafts(reply))


def _last_boxes(text: str) -> str | None:
    if not (boxes := _boxes(text)):
        return None
    start, end, content = boxes.pop()
    items = [content]
    while boxes and _BETWEEN_ITEMS.fullmatch(text, boxes[-1][1], start):
        start, _, content = boxes.pop()
        items.append(content)
    before, after = _BEFORE.search(text, max(0, start - _REACH), start), _AFTER.match(text, end)
    if before or after:
        return text[before.start() if before else start : after.end() if after else end]
    return ", ".join(dict.fromkeys(reversed(items)))


def _boxes(text: str) -> list[tuple[int, int, str]]:
    """The start, end and content of each non-empty box. Of boxes inside one another, the outermost."""
    openers: list[re.Match[str]] = []
    spans: list[tuple[int, int, int]] = []
    for token in re.finditer(r"(\\boxed\s*\{)|\\[{}]|[{}]", text):
        if token[1] or token[0] == "{":
            openers.append(token)
        elif token[0] == "}" and openers and (opener := openers.pop())[1]:
            while spans and spans[-1][0] > opener.start():
                spans.pop()
            spans.append((opener.start(), opener.end(), token.end()))
    boxes = ((start, end, text[inside : end - 1].strip()) for start, inside, end in spans)
    return [box for box in boxes if box[2]]
