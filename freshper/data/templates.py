r"""Prompt templates. `{column}` is filled in, once, and all else is text, so `\boxed{}` needs no escape."""

import re
from collections.abc import Callable

_NAME = r"[^\W\d][\w.-]*(?: [\w.-]+)*"
_FIELD = re.compile(
    rf"\{{\{{\{{(?P<braced>{_NAME})\}}\}}\}}|\{{\{{(?P<literal>[^{{}}]*)\}}\}}|\{{(?P<plain>{_NAME})\}}"
)


def fields(template: str) -> list[str]:
    names = (found["plain"] or found["braced"] for found in _FIELD.finditer(template))
    return list(dict.fromkeys(filter(None, names)))


def fill(template: str, value: Callable[[str], str]) -> str:
    def replacement(found: re.Match[str]) -> str:
        if found["plain"]:
            return value(found["plain"])
        return "{" + (value(found["braced"]) if found["braced"] else found["literal"]) + "}"

    return _FIELD.sub(replacement, template)
