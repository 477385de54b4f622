"""Reward functions written for verl or TRL, called as those libraries call them."""

import asyncio
import inspect
import threading
from collections.abc import Awaitable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

from freshper.data import Problem
from freshper.envs import checks
from freshper.envs.sharing import Relay, one_at_a_time
from freshper.errors import UserError
from freshper.exits import CURE, place_of
from freshper.plugins import imported

_VERL = ("data_source", "solution_str", "ground_truth", "extra_info")
_VERL_BATCH = tuple(f"{name}s" for name in _VERL)
_TRL = ("prompts", "completions", "completion_ids")
_TRL_LOGS = ("log_metric", "log_extra")
_FORMS = (
    "as for verl, (data_source, solution_str, ground_truth, extra_info), "
    "or as for TRL, (completions, **kwargs)"
)
_relay = Relay()


@dataclass(frozen=True)
class Attempt:
    problem: Problem
    prompt: str | list[dict[str, str]]
    reply: str
    reply_ids: Sequence[int] | None = None

    @property
    def row(self) -> Mapping[str, Any]:
        return self.problem.row or {}


@dataclass
class Score:
    value: float | None
    """None where one of TRL's functions does not apply."""
    success: bool | None = None
    measures: dict[str, float] = field(default_factory=dict)


class Reward:
    """One function. The names of its parameters tell which library it was written for."""

    def __init__(self, path: str, keywords: Mapping[str, Any]) -> None:
        self.path, self._keywords = path, keywords
        self.function = imported(path)
        try:
            parameters = inspect.signature(self.function).parameters
        except (TypeError, ValueError):
            raise UserError(f"'{path}' is no function. Write it as module:function") from None
        named = {k: p for k, p in parameters.items() if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
        self._named = named.keys()
        self._required = {name for name, p in named.items() if p.default is p.empty} - keywords.keys()
        self._takes_any = any(p.kind == p.VAR_KEYWORD for p in parameters.values())
        forms = [form for form in (_TRL, _VERL_BATCH, _VERL) if self._named & set(form)]
        if not forms or not (self._takes_any or self._named & {forms[0][1], "completion_ids"}):
            raise UserError(f"'{path}' takes ({', '.join(parameters)}). Name its parameters {_FORMS}")
        self._form = forms[0]
        if "trainer_state" in self._required:
            raise UserError(
                f"'{path}' needs trainer_state, which is not given: replay keeps old rewards, so they must "
                "not depend on the step. Give that parameter a default"
            )
        if not self.is_trl and (missing := self._required - set(self._form)):
            raise UserError(f"'{path}' needs {', '.join(sorted(missing))}. Give it under reward_kwargs")

    @property
    def is_trl(self) -> bool:
        return self._form is _TRL

    @property
    def takes_lists(self) -> bool:
        return self._form is not _VERL

    @property
    def takes_ground_truth(self) -> bool:
        return not self.is_trl and self._form[2] in self._named

    def takes(self, keyword: str) -> bool:
        return self._takes_any or keyword in self._named

    def check_row(self, problem: Problem) -> None:
        if self.is_trl and (missing := self._required - {*_TRL, *_TRL_LOGS, *(problem.row or ())}):
            raise UserError(
                f"{problem.place}: {self.path} needs '{min(missing)}', which is not among "
                f"{', '.join(problem.row or ()):.200}. Add that column, or give it under reward_kwargs."
            )

    def __call__(self, attempts: Sequence[Attempt]) -> list[Score]:
        if not self.takes_lists:
            results = [self._call(dict(zip(_VERL, _for_verl(one), strict=True)), [one]) for one in attempts]
        else:
            logged: dict[str, list[Any]] = {}
            arguments = self._for_trl(attempts, logged) if self.is_trl else _for_verl_batch(attempts)
            whole = partial(checks.items, count=len(attempts))
            results = checks.checked(f"reward: {self.path}", self._call(arguments, attempts), whole)
        scores = [
            checks.checked(f"reward: {self.path}, on {attempt.problem.place}", result, self._score)
            for attempt, result in zip(attempts, results, strict=True)
        ]
        for name, values in logged.items() if self.is_trl else ():
            for score, value in zip(scores, values, strict=False):
                score.measures |= _measures({name: value})
        return scores

    def _for_trl(self, attempts: Sequence[Attempt], logged: dict[str, list[Any]]) -> dict[str, Any]:
        names = dict.fromkeys(name for attempt in attempts for name in attempt.row)
        arguments: dict[str, Any] = {
            name: [deepcopy(attempt.row.get(name)) for attempt in attempts]
            for name in names
            if name not in ("prompt", "completion") or name in self._named
        }
        arguments["prompts"] = [deepcopy(attempt.prompt) for attempt in attempts]
        arguments["completions"] = [
            one.reply if isinstance(one.prompt, str) else [{"role": "assistant", "content": one.reply}]
            for one in attempts
        ]
        if all(attempt.reply_ids is not None for attempt in attempts):
            arguments["completion_ids"] = [list(attempt.reply_ids or ()) for attempt in attempts]
        elif "completion_ids" in self._required:
            raise UserError(
                f"reward: {self.path} needs completion_ids, which only a model's replies have. "
                "Play with a model, and set 'warm_start: null'."
            )
        arguments["log_extra"] = lambda column, values: logged.update({column: list(values)})
        arguments["log_metric"] = lambda name, value: logged.update({name: [value] * len(attempts)})
        return arguments

    def _call(self, arguments: dict[str, Any], attempts: Sequence[Attempt]) -> Any:
        keywords = {
            name: value for name, value in {**arguments, **self._keywords}.items() if self.takes(name)
        }
        try:
            result = self.function(**keywords)
            return _awaited(result) if inspect.isawaitable(result) else result
        # The user's code may raise anything. A reward of 0 would hide it.
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            raise UserError(self._failure(error, attempts)) from error

    def _failure(self, error: BaseException, attempts: Sequence[Attempt]) -> str:
        is_exit, place = isinstance(error, SystemExit), place_of(error)
        deed = f"called exit({error!s:.300})" if is_exit else f"raised {type(error).__name__}: {error!s:.300}"
        sentences = [
            f"reward: {self.path} {deed}, at {place}." if place else f"reward: {self.path} {deed}.",
            f"It was given {len(attempts)} of the replies, the first being {attempts[0].reply!r:.200} to "
            f"{attempts[0].problem.place}.",
            CURE if is_exit else "Make it score every reply.",
        ]
        if self.is_trl:
            form = "text" if isinstance(attempts[0].prompt, str) else "lists of messages"
            sentences.append(f"The completions were {form}; the key conversational chooses.")
        if threading.current_thread() is not threading.main_thread():
            sentences.append(
                "If it cannot run in several threads, as when it uses signals, set env_threads=1."
            )
        return " ".join(sentences)

    def _score(self, result: object) -> Score:
        if self.is_trl and result is None:
            return Score(None)
        if not isinstance(result, Mapping):
            return Score(checks.reward(result))
        if "score" not in result:
            checks.refuse("the result", result, "a number, or a mapping with the key 'score'")
        verdict = next((result[key] for key in ("success", "acc") if checks.is_number(result.get(key))), None)
        others = {name: value for name, value in result.items() if name not in ("score", "success")}
        success = None if verdict is None else float(verdict) >= 1
        return Score(checks.reward(result["score"], "the score"), success, _measures(others))


def _for_verl(attempt: Attempt) -> tuple[Any, ...]:
    extra = deepcopy(attempt.row.get("extra_info")) or {}
    if isinstance(extra, dict):
        extra = {"num_turns": None, "rollout_reward_scores": {}} | extra
    return attempt.row.get("data_source", ""), attempt.reply, deepcopy(attempt.problem.ground_truth), extra


def _for_verl_batch(attempts: Sequence[Attempt]) -> dict[str, Any]:
    return dict(zip(_VERL_BATCH, map(list, zip(*map(_for_verl, attempts), strict=True)), strict=True))


def _measures(figures: Mapping[Any, Any]) -> dict[str, float]:
    """Those that are numbers. verl's functions also return text, such as the answer that they found."""
    return {
        f"reward_{name}" if checks.OUR_MEASURES.fullmatch(str(name)) else str(name): float(figure)
        for name, figure in figures.items()
        if checks.is_number(figure)
    }


def _awaited(result: Awaitable[Any]) -> Any:
    """Whichever thread runs the loop also runs the calls of the others."""

    async def call() -> tuple[Any, BaseException | None]:
        try:
            return await result, None
        # A future would swap a time-out for a copy without its traceback, and an exit would stop the loop.
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            return None, error

    loop = _event_loop()
    future = asyncio.run_coroutine_threadsafe(call(), loop)
    value, error = _relay.result(
        future, lambda: loop.run_until_complete(asyncio.wrap_future(future, loop=loop))
    )
    if error is not None:
        raise error
    return value


@one_at_a_time
@cache
def _event_loop() -> asyncio.AbstractEventLoop:
    """One for the process, since a client that the function keeps is bound to its first loop."""
    return asyncio.new_event_loop()
