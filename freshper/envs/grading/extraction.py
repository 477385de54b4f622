"""Where a reply keeps its answer."""

import re


def tagged(tag: str, reply: str) -> list[str]:
    """The text of every non-empty `<tag>...</tag>`, in order."""
    opening, closing = rf"<\s*{tag}\s*>", rf"<\s*/\s*{tag}\s*>"
    found = re.findall(rf"{opening}((?:(?!{opening}).)*?){closing}", reply, re.IGNORECASE | re.DOTALL)
    return [text.strip() for text in found if text.strip()]


def final_answer(reply: str) -> str | None:
    r"""The last `<answer>`, else the last `\boxed{}`."""
    if answers := tagged("answer", reply):
        return _last_boxed(answers[-1]) or answers[-1]
    return _last_boxed(reply)


def _last_boxed(text: str) -> str | None:
    starts: list[int | None] = []  # One per open brace: where its box's text begins, if it opens a box.
    last = None
    for token in re.finditer(r"(\\boxed\s*\{)|\\[{}]|[{}]", text):
        if token[1] or token[0] == "{":
            starts.append(token.end() if token[1] else None)
        elif token[0] == "}" and starts and (start := starts.pop()) is not None:
            last = text[start : token.start()].strip() or last
    return last
