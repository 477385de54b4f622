"""A client for Search-R1's retrieval server."""

import logging
import time
from collections.abc import Sequence

import requests

from freshper.envs.retrieval.base import Passage
from freshper.envs.retrieval.rules import Server
from freshper.errors import UserError

FIRST_PAUSE_SECONDS = 0.5
LONGEST_PAUSE_SECONDS = 30.0

logger = logging.getLogger(__name__)


class ServerRetriever:
    def __init__(self, rules: Server) -> None:
        self.rules = rules

    def search(self, queries: Sequence[str], top_k: int) -> list[list[Passage]]:
        response = self._post({"queries": list(queries), "topk": top_k, "return_scores": True})
        try:
            results = zip(queries, response.json()["result"], strict=True)
            return [[_passage(hit["document"]) for hit in hits][:top_k] for _, hits in results]
        except (ValueError, KeyError, TypeError):
            raise UserError(
                f"retriever.url: {self.rules.url} did not send one list of documents for each query, but "
                f"{response.text!r:.200}. Point it at the /retrieve route of a Search-R1 server."
            ) from None

    def prepare(self) -> dict[str, str]:
        self.search(["ping"], 1)
        return {}

    def _post(self, body: dict[str, object], attempt: int = 0) -> requests.Response:
        try:
            response = requests.post(self.rules.url, json=body, timeout=self.rules.timeout)
            response.raise_for_status()
        except requests.RequestException as error:
            status = None if error.response is None else error.response.status_code
            if attempt == self.rules.retries or (status is not None and status < 500 and status != 429):
                raise UserError(
                    f"retriever.url: no answer from the retriever at {self.rules.url} ({error}). Start the "
                    "server, check the address, raise retriever.timeout, or use retriever: bm25."
                ) from None
            logger.warning("The retriever at %s failed (%s); retrying.", self.rules.url, type(error).__name__)
            time.sleep(min(FIRST_PAUSE_SECONDS * 2**attempt, LONGEST_PAUSE_SECONDS))
            return self._post(body, attempt + 1)
        return response


def _passage(document: dict[str, str]) -> Passage:
    return Passage(str(document["id"]), document["contents"])
