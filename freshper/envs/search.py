"""NQ Search: answer a question, with a search engine to call."""

from collections.abc import Sequence
from typing import Self

from pydantic import Field, PositiveInt, model_validator

from freshper.envs.base import Observation, Split, Step
from freshper.envs.questions import QuestionRules, Questions
from freshper.grading.compare import explain
from freshper.grading.extraction import last_answer, tagged, without_drafts
from freshper.grading.phrases import exact_match, lenient_match
from freshper.retrieval.pooling import Results, SearchSetup, load_retriever, search
from freshper.retrieval.rules import Bm25, CorpusSource, RetrieverRules, Server


class SearchRules(QuestionRules):
    max_turns: PositiveInt = 5
    """How many replies an episode may take, counting its searches and its answer."""
    corpus: CorpusSource | None = None
    """Where the passages come from: a file with `contents` or `text` in each row, `{hub: NAME, file: FILE}`
    or `{generator: "module:function"}`. A server has its own corpus, and ignores this."""
    retriever: RetrieverRules = Bm25()
    """How the passages are searched: `bm25`, `{kind: e5, ...}` or `{kind: server, url: ...}`."""
    top_k: int = Field(3, gt=0, le=1000)
    """How many passages a search returns."""

    @model_validator(mode="after")
    def _check_corpus(self) -> Self:
        if self.corpus is None and not isinstance(self.retriever, Server):
            raise ValueError(f"corpus: the {self.retriever.kind} retriever needs one; add this key")
        return self

    @property
    def setup(self) -> SearchSetup:
        return SearchSetup(self.retriever, self.corpus, self.top_k)


class Search(Questions[SearchRules]):
    rules_type = SearchRules
    instructions = (
        "Answer the question. You may think in <think></think>. Write <search>query</search> to get "
        "passages in <information></information>. Put your final answer, a few words, in <answer></answer>.\n"
    )

    def prepare(self) -> dict[str, str]:
        return super().prepare() | load_retriever(self.rules.retriever, self.rules.corpus).prepare()

    def start(self, seed: int, split: Split) -> Observation:
        self._has_searched = False
        self._found: Results = {}
        return super().start(seed, split)

    def act(self, reply: str) -> Step:
        if tagged("answer", without_drafts(reply)):
            answer = last_answer(reply) or ""  # One that is hedged or withdrawn ends the episode too.
            right = exact_match(answer, self.problem.answers)
            measures = {"lenient_match": float(lenient_match(answer, self.problem.answers))}
            note = explain(answer or None, right)
            return Step(
                Observation(""), float(right), terminated=True, success=right, measures=measures, note=note
            )

        measures = {"lenient_match": 0.0}
        query = _parse_query(reply)
        if query is None:
            observation, note = Observation("Invalid. Search or answer."), "It neither searched nor answered."
            return Step(observation, 0.0, valid=False, measures=measures, note=note)
        request = self.rules.setup, query
        found = self._found if request in self._found else search([request])
        self._has_searched, self._found = True, {}
        information = "\n".join(passage.contents for passage in found[request])
        observation = Observation(f"<information>{information}</information>")
        return Step(observation, 0.0, measures=measures, note="It searched, and only an answer scores.")

    @classmethod
    def step_all(cls, envs: Sequence[Self], replies: Sequence[str]) -> list[Step]:
        """Look up all of the turn's queries at once, then step each episode."""
        queries = zip(envs, map(_parse_query, replies), strict=True)
        found = search([(env.rules.setup, query) for env, query in queries if query])
        for env in envs:
            env._found = found
        return super().step_all(envs, replies)

    def solve(self) -> str:
        if self._has_searched or self.turns_left == 1:
            return f"<answer>{self.problem.answers[0]}</answer>"
        return f"<search>{self.problem.query or self.problem.question}</search>"


def _parse_query(reply: str) -> str | None:
    """Return the reply's first search, unless the reply also gives an answer."""
    text = without_drafts(reply)
    queries = tagged("search", text)
    return queries[0] if queries and not tagged("answer", text) else None
