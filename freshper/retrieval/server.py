"""A client for Search-R1's retrieval server."""

import logging
import time
from collections.abc import Sequence
from itertools import chain

import requests

from freshper import checks
from freshper.errors import UserError
from freshper.retrieval.corpus import Passage, check_passage
from freshper.retrieval.rules import Server

FIRST_PAUSE_SECONDS = 0.5
LONGEST_PAUSE_SECONDS = 30.0

logger = logging.getLogger(__name__)


class ServerRetriever:
    def __init__(self, rules: Server) -> None:
        self.rules = rules

    def prepare(self) -> dict[str, str]:
        self._search(["ping"], 1, patience=0)  # A wrong address should be found quickly.
        return {}

    def search(self, queries: Sequence[str], top_k: int) -> list[list[Passage]]:
        return self._search(queries, top_k, self.rules.patience)

    def _search(self, queries: Sequence[str], top_k: int, patience: float) -> list[list[Passage]]:
        response = self._post({"queries": list(queries), "topk": top_k, "return_scores": True}, patience)
        found = []
        try:
            for hits in checks.items(response.json()["result"], "the result", len(queries)):
                documents = [hit["document"] for hit in checks.items(hits, "a query's result")]
                found.append([Passage(str(one["id"]), one["contents"]) for one in documents[:top_k]])
        except (ValueError, KeyError, TypeError, RecursionError):
            raise UserError(
                f"retriever.url: {self.rules.url} did not send one list of documents for each query, but "
                f"{response.text!r:.200}. Point it at the /retrieve route of a Search-R1 server."
            ) from None
        for passage in chain(*found):
            check_passage(passage, f"retriever.url: the server at {self.rules.url}")
        return found

    def _post(self, body: dict[str, object], patience: float) -> requests.Response:
        url = self.rules.url
        retries_left = self.rules.retries
        deadline = time.monotonic() + patience
        pause = FIRST_PAUSE_SECONDS
        while True:
            try:
                response = requests.post(url, json=body, timeout=self.rules.timeout)
                response.raise_for_status()
                return response
            except requests.RequestException as error:
                is_over = retries_left <= 0 and time.monotonic() >= deadline
                if is_over or not _is_temporary(error):
                    raise UserError(
                        f"retriever.url: no answer from the retriever at {url} ({error}). Start the server, "
                        "check the address, raise retriever.timeout, or use retriever: bm25."
                    ) from None
                logger.warning("The retriever at %s failed (%s); retrying.", url, type(error).__name__)
            time.sleep(pause)
            retries_left -= 1
            pause = min(2 * pause, LONGEST_PAUSE_SECONDS)


def _is_temporary(error: requests.RequestException) -> bool:
    if error.response is None:
        return True
    return error.response.status_code >= 500 or error.response.status_code in (408, 429)
