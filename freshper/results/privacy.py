"""Takes out of what is published the things that belong to its sender: paths, addresses, names and tokens."""

import getpass
import re
import socket
from typing import Any

from freshper.config import yaml_files

HIDDEN = "…"
_SECRET_KEY = re.compile(r"(api_?key|password|secret|token)$", re.IGNORECASE)
_TOKEN = re.compile(r"\b(hf_|sk-|ghp_|github_pat_)[\w-]{20,}")
_ADDRESS = re.compile(r"""\b[a-z]+://(?!(arxiv\.org|github\.com|huggingface\.co)/)[^\s'"\\]+""")
_WHOLE_PATH = re.compile(r"^(?:~\w*|\.\.|/[^/\n]+)/(?:[^/\n]+/)*([^/\n]+)/?\Z")
_PATH_IN_TEXT = re.compile(r"""(?<![^\s'"`(\[=:,])(?:~\w*|\.\.|/[A-Za-z][\w.@+-]*)(?:/([\w.@+-]+))+""")


def public(value: Any) -> Any:
    """Return JSON-like values without tokens and addresses, and with only the last part of each path.

    A path inside the project's folder stays whole if it is relative, as `data/train.jsonl` is.
    """
    if isinstance(value, dict):
        return {
            key: HIDDEN if isinstance(item, str) and _SECRET_KEY.search(str(key)) else public(item)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [public(item) for item in value]
    if not isinstance(value, str):
        return value
    text = _ADDRESS.sub(HIDDEN, _TOKEN.sub(HIDDEN, value))
    for path in (_WHOLE_PATH, _PATH_IN_TEXT):
        text = path.sub(lambda found: f"{HIDDEN}/{without_names(found[1])}", text)
    return text


def public_yaml(text: str) -> str:
    """Return a YAML document with public values. If it had no others, its text stays as it is."""
    values = yaml_files.parse(text, "what is to be published")
    return text if public(values) == values else yaml_files.dump(public(values))


def without_names(text: str) -> str:
    """Hide this user's and this machine's names. It is only for free text, as either may be a common word."""
    host = socket.gethostname()
    names = "|".join(map(re.escape, [host, host.partition(".")[0], getpass.getuser()]))
    return re.sub(rf"(?<![^\W_])({names})(?![^\W_])", HIDDEN, text)
