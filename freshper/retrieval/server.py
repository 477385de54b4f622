"""A client for Search-R1's retrieval server."""

import logging
import time
from collections.abc import Sequence

import requests

from freshper.envs import checks
from freshper.errors import UserError
from freshper.retrieval.base import Passage, whole_passage
from freshper.retrieval.rules import Server

FIRST_PAUSE_SECONDS = 0.5
LONGEST_PAUSE_SECONDS = 30.0

logger = logging.getLogger(__name__)


class ServerRetriever:
    def __init__(self, rules: Server) -> None:
        self.rules = rules

    def search(self, queries: Sequence[str], top_k: int) -> list[list[Passage]]:
        return self._search(queries, top_k, self.rules.patience)

    def prepare(self) -> dict[str, str]:
        self._search(["ping"], 1, patience=0)  # A wrong address should be found quickly.
        return {}

    def _search(self, queries: Sequence[str], top_k: int, patience: float) -> list[list[Passage]]:
        response = self._post({"queries": list(queries), "topk": top_k, "return_scores": True}, patience)
        try:
            results = zip(queries, checks.items(response.json()["result"]), strict=True)
            found = [[_passage(hit["document"]) for hit in checks.items(hits)] for _, hits in results]
        except (ValueError, KeyError, TypeError, RecursionError):
            raise UserError(
                f"retriever.url: {self.rules.url} did not send one list of documents for each query, but "
                f"{response.text!r:.200}. Point it at the /retrieve route of a Search-R1 server."
            ) from None
        who = f"retriever.url: the server at {self.rules.url}"
        return [[checks.checked(who, passage, whole_passage) for passage in some[:top_k]] for some in found]

    def _post(self, body: dict[str, object], patience: float) -> requests.Response:
        retries, pause, deadline = self.rules.retries, FIRST_PAUSE_SECONDS, time.monotonic() + patience
        while True:
            try:
                response = requests.post(self.rules.url, json=body, timeout=self.rules.timeout)
                response.raise_for_status()
                return response
            except requests.RequestException as error:
                status = None if error.response is None else error.response.status_code
                spent = retries <= 0 and time.monotonic() >= deadline
                if spent or (status is not None and status < 500 and status not in (408, 429)):
                    raise UserError(
                        f"retriever.url: no answer from the retriever at {self.rules.url} ({error}). Start "
                        "the server, check the address, raise retriever.timeout, or use retriever: bm25."
                    ) from None
                logger.warning(
                    "The retriever at %s failed (%s); retrying.", self.rules.url, type(error).__name__
                )
            time.sleep(pause)
            retries, pause = retries - 1, min(2 * pause, LONGEST_PAUSE_SECONDS)


def _passage(document: dict[str, str]) -> Passage:
    return Passage(str(document["id"]), document["contents"])
