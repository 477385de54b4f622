"""NQ Search: answer a question, with a search engine to call."""

from collections.abc import Sequence
from typing import Self

from pydantic import Field, PositiveInt, model_validator

from freshper.envs.base import Observation, Split, Step
from freshper.envs.questions import QuestionRules, Questions
from freshper.grading import exact_match, last_answer, lenient_match, tagged, without_drafts
from freshper.retrieval.base import Passage
from freshper.retrieval.loading import load_retriever
from freshper.retrieval.pooling import Lookup, search
from freshper.retrieval.rules import Bm25, CorpusSource, RetrieverRules, Server


class SearchRules(QuestionRules):
    max_turns: PositiveInt = 5
    corpus: CorpusSource | None = None
    retriever: RetrieverRules = Bm25()
    top_k: int = Field(3, gt=0, le=1000)

    @model_validator(mode="after")
    def _check_corpus(self) -> Self:
        if self.corpus is None and not isinstance(self.retriever, Server):
            raise ValueError(f"corpus: the {self.retriever.kind} retriever needs one; add this key")
        return self


class Search(Questions[SearchRules]):
    rules_type = SearchRules
    instructions = (
        "Answer the question. You may think in <think></think>. Write <search>query</search> to get "
        "passages in <information></information>. Put your final answer, a few words, in <answer></answer>.\n"
    )

    def start(self, seed: int, split: Split) -> Observation:
        self._searched = False
        self._found: list[Passage] | None = None
        return self.pose(seed, split)

    def act(self, reply: str) -> Step:
        if tagged("answer", without_drafts(reply)):
            given = last_answer(reply) or ""  # One that is hedged or withdrawn ends the episode too.
            right = exact_match(given, self.problem.answers)
            measures = {"lenient_match": float(lenient_match(given, self.problem.answers))}
            return Step(Observation(""), float(right), terminated=True, success=right, measures=measures)
        measures = {"lenient_match": 0.0}
        if query := _query(reply):
            found = self._search([query])[0] if self._found is None else self._found
            self._searched, self._found = True, None
            passages = "\n".join(passage.contents for passage in found)
            return Step(Observation(f"<information>{passages}</information>"), 0.0, measures=measures)
        return Step(Observation("Invalid. Search or answer."), 0.0, valid=False, measures=measures)

    @classmethod
    def step_all(cls, envs: Sequence[Self], replies: Sequence[str]) -> list[Step]:
        """Look up all of the turn's queries at once, then step each episode."""
        batches: dict[SearchRules, list[tuple[Self, str]]] = {}
        for env, reply in zip(envs, replies, strict=True):
            if query := _query(reply):
                batches.setdefault(env.rules, []).append((env, query))
        for batch in batches.values():
            searchers, queries = zip(*batch, strict=True)
            for env, found in zip(searchers, searchers[0]._search(queries), strict=True):
                env._found = found
        return super().step_all(envs, replies)

    def prepare(self) -> dict[str, str]:
        return super().prepare() | load_retriever(self.rules.retriever, self.rules.corpus).prepare()

    def solve(self) -> str:
        if self._searched or self.turns_left == 1:
            return f"<answer>{self.problem.answers[0]}</answer>"
        return f"<search>{self.problem.query or self.problem.question}</search>"

    def _search(self, queries: Sequence[str]) -> list[list[Passage]]:
        return search(Lookup(self.rules.retriever, self.rules.corpus, self.rules.top_k), queries)


def _query(reply: str) -> str | None:
    """An answer beats a search in the same reply."""
    said = without_drafts(reply)
    queries = tagged("search", said)
    return queries[0] if queries and not tagged("answer", said) else None
