"""The ways in which rules name a corpus and a retriever. Nothing here reads data."""

from collections.abc import Mapping
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import BeforeValidator, Field, NonNegativeFloat, NonNegativeInt, PositiveInt, field_validator

from freshper.data.sources import Generated, UserPath, path_or
from freshper.envs.base import added
from freshper.errors import choose
from freshper.schema import Config


class HubFile(Config):
    hub: str
    file: str
    first: PositiveInt | None = None
    """Keep only this many passages."""


class HubParts(Config):
    hub: str
    parts: tuple[str, ...] = Field(min_length=1)
    """Files that give the index when joined in this order."""

    @field_validator("parts", mode="before")
    @classmethod
    def _one_or_many(cls, parts: object) -> object:
        return [parts] if isinstance(parts, str) else parts


CorpusSource = Annotated[UserPath | HubFile | Generated, BeforeValidator(path_or(HubFile, Generated))]
IndexSource = Annotated[UserPath | HubParts, BeforeValidator(path_or(HubParts))]


class Bm25(Config):
    kind: Literal["bm25"] = "bm25"


class E5(Config):
    kind: Literal["e5"] = "e5"
    model: str = "intfloat/e5-base-v2"
    index: IndexSource | None = None
    """Without one, an index is built from the corpus."""
    device: str = Field(default="cpu", pattern=r"^(cpu|mps|cuda(:\d+)?)$")
    """Where the encoder runs. The index is always searched on the CPU."""


class Server(Config):
    kind: Literal["server"] = "server"
    url: str
    timeout: float = Field(default=120.0, gt=0, le=1e9)
    retries: NonNegativeInt = 3
    patience: NonNegativeFloat = added(600.0)
    """For how many seconds a run that is under way goes on retrying, once `retries` are spent."""

    @field_validator("url")
    @classmethod
    def _whole_address(cls, url: str) -> str:
        parts = urlsplit(url.strip())
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError(f"should look like http://HOST:8000/retrieve, not '{url}'")
        return parts._replace(path=parts.path.rstrip("/") or "/retrieve").geturl()


_KINDS: dict[str, type[Config]] = {"bm25": Bm25, "e5": E5, "server": Server}


def _by_kind(value: object) -> object:
    if isinstance(value, Bm25 | E5 | Server):
        return value
    keys = value if isinstance(value, Mapping) else {"kind": value}
    if "kind" not in keys:
        raise ValueError(f"needs the key 'kind': one of {', '.join(_KINDS)}")
    kind = choose("retriever", keys["kind"], _KINDS)
    return _KINDS[kind].model_validate({**keys, "kind": kind})


RetrieverRules = Annotated[Bm25 | E5 | Server, BeforeValidator(_by_kind)]
