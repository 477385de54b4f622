"""The rules that name a corpus and a retriever. Nothing here reads data."""

from collections.abc import Mapping
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import BeforeValidator, Field, NonNegativeFloat, NonNegativeInt, PositiveInt, field_validator

from freshper.data.sources import Generated, OneOrMany, UserPath, path_or
from freshper.errors import choose
from freshper.schema import Config, omitted_if_default


class HubFile(Config):
    """A corpus in one file of a Hugging Face data set."""

    hub: str
    """The data set's name, or the path of a local copy."""
    file: str
    """The file of passages within the data set."""
    first: PositiveInt | None = None
    """How many passages to keep from the start of the file. By default all are kept."""


class HubParts(Config):
    """A FAISS index that a Hugging Face data set holds in parts."""

    hub: str
    """The data set's name, or the path of a local copy."""
    parts: Annotated[tuple[str, ...], OneOrMany] = Field(min_length=1)
    """The files that give the index when they are joined in this order."""


CorpusSource = Annotated[UserPath | HubFile | Generated, path_or(HubFile, Generated)]
IndexSource = Annotated[UserPath | HubParts, path_or(HubParts)]


class Bm25(Config):
    kind: Literal["bm25"] = "bm25"
    """Keyword search of up to 2,000,000 passages in the trainer's process, with k₁ = 1.5 and b = 0.75."""


class E5(Config):
    kind: Literal["e5"] = "e5"
    """Dense search of a memory-mapped FAISS index in the trainer's process, as in the paper."""
    model: str = "intfloat/e5-base-v2"
    """The encoder, as a hub name or a folder."""
    index: IndexSource | None = None
    """A FAISS file, or `{hub: NAME, parts: [...]}`, whose vector i belongs to passage i. Without one, a flat
    index is built from the corpus once and then cached."""
    device: str = Field(default="cpu", pattern=r"^(cpu|mps|cuda(:\d+)?)$")
    """Where the encoder runs, such as `cuda`. The index is always searched on the CPU."""


class Server(Config):
    kind: Literal["server"] = "server"
    """Search on a Search-R1 retrieval server that you run, which has its own corpus."""
    url: str
    """The address to which queries are posted, such as `http://HOST:8000/retrieve`."""
    timeout: float = Field(default=120.0, gt=0, le=1e9)
    """How many seconds the server may stay silent before a request fails."""
    retries: NonNegativeInt = 3
    """How many times, at least, a request is repeated after a time-out, a broken connection, or a status of
    408, 429 or 5xx."""
    patience: NonNegativeFloat = omitted_if_default(600.0)
    """For how many seconds, at least, a run that is under way keeps repeating a failed request."""

    @field_validator("url")
    @classmethod
    def _complete_address(cls, url: str) -> str:
        parts = urlsplit(url.strip())
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError(f"should look like http://HOST:8000/retrieve, not '{url}'")
        return parts._replace(path=parts.path.rstrip("/") or "/retrieve").geturl()


_KINDS: dict[str, type[Config]] = {"bm25": Bm25, "e5": E5, "server": Server}


def _pick_by_kind(value: object) -> object:
    if isinstance(value, Bm25 | E5 | Server):
        return value
    keys = value if isinstance(value, Mapping) else {"kind": value}
    if "kind" not in keys:
        raise ValueError(f"needs the key 'kind': one of {', '.join(_KINDS)}")
    kind = choose("retriever", keys["kind"], _KINDS)
    return _KINDS[kind].model_validate({**keys, "kind": kind})


RetrieverRules = Annotated[Bm25 | E5 | Server, BeforeValidator(_pick_by_kind)]
