"""The versions of our own part in a result. docs/identity.md says when one must be raised.

A raise names the runs that the change can alter. All others keep their version, and so stay comparable with
what is stored and published.
"""

import json
import re

from freshper.config.spec import MINIATURE, RunSpec
from freshper.envs import Env
from freshper.io import parse_mapping
from freshper.plugins import ENVIRONMENTS
from freshper.runs.identity import FIRST_PROTOCOL
from freshper.runs.model_files import on_disk

_TOKENS_OF_AN_ANSWER = 12
_ACTS_ON_THE_TEXT = re.compile(
    r"""[|.]\s*(trim|[lr]?strip|r?split|replace|startswith|endswith)\b"""
    r"""|["'] (not )?in |think|channel|strftime_now"""
)


def protocol_of(spec: RunSpec) -> dict[str, int]:
    """Without `chat` if the model is not on this machine."""
    protocol = dict(FIRST_PROTOCOL)

    # 2: only a last answer that stands whole and alone scores.
    if _is_graded_by_us(spec) and not _has_only_bare_answers(spec):
        protocol["grading"] = 2

    # 2: the template sees the real messages and a fixed date, and an open draft is no answer.
    if spec.model != MINIATURE:
        template = spec.chat_template or _chat_template(spec.model)
        if template is None:
            del protocol["chat"]
        elif _ACTS_ON_THE_TEXT.search(template):
            protocol["chat"] = 2
    return protocol


def _is_graded_by_us(spec: RunSpec) -> bool:
    parents = set(ENVIRONMENTS.load(spec.environment).__mro__) - {Env}
    return any(parent.__module__.startswith("freshper.") for parent in parents) and not spec.rules.get(
        "reward"
    )


def _has_only_bare_answers(spec: RunSpec) -> bool:
    """Whether its replies have no room for a second answer, and its references are plain ones of ours."""
    sources = [rules["data"] for rules in (spec.rules, *spec.test_sets.values()) if "data" in rules]
    are_ours = all(
        isinstance(data, dict) and str(data.get("generator")).startswith("freshper.") for data in sources
    )
    return spec.reply_tokens <= _TOKENS_OF_AN_ANSWER and are_ours


def _chat_template(model: str) -> str | None:
    if not (folder := on_disk(model)):
        return None
    if (path := folder / "chat_template.jinja").exists():
        return path.read_text(encoding="utf-8", errors="replace")
    files = (folder / name for name in ("chat_template.json", "tokenizer_config.json"))
    documents = (
        parse_mapping(p.read_bytes(), json.loads, str(p), "Restore it.") for p in files if p.exists()
    )
    return "".join(str(document.get("chat_template", "")) for document in documents)
