"""The answer that a worked solution marks.

This is not the grader's reading of a reply, which may grow stricter: the data's fingerprint depends on it.
"""

import re

from freshper.grading import tagged

_BRACE = re.compile(r"(\\(?:boxed|fbox)\s*\{)|\\[{}]|[{}]")
_BARE_BOX = re.compile(r"\\boxed\s+(\w+)\s*[.$]")


def marked_answer(text: str) -> str | None:
    r"""What follows `####`, else the last `<answer>`, else the last `\boxed{}`."""
    after = text.rpartition("####")[2].strip() if "####" in text else None
    if after is not None and "\n" not in after:  # otherwise it is a Markdown heading
        return after
    tags = tagged("answer", text)
    answer = (_last_box(tags[-1]) or tags[-1]) if tags else _last_box(text)
    return after if answer is None else re.sub(r"\s*\n\s*", " ", answer)


def _last_box(text: str) -> str | None:
    open_braces: list[re.Match[str]] = []
    last: dict[bool, str] = {}  # by whether it is a \boxed
    for brace in _BRACE.finditer(text):
        if brace[1] or brace[0] == "{":
            open_braces.append(brace)
        elif brace[0] == "}" and open_braces:
            opening = open_braces.pop()
            if opening[1] and (content := text[opening.end() : brace.start()].strip()):
                last["boxed" in opening[1]] = content
    bare = _BARE_BOX.findall(text)
    return last.get(True) or last.get(False) or (bare[-1] if bare else None)
