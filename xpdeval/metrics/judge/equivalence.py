"""`llm_equivalent`: asking, asking again, and giving up."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from xpdeval.metrics.judge.endpoint import Endpoint, NoReply
from xpdeval.metrics.judge.local import LocalModel
from xpdeval.metrics.judge.prompt import REMINDER, as_note, question, read_answer
from xpdeval.metrics.structure.recovery import compared, require_true_law
from xpdeval.study.case import Case
from xpdeval.study.memo import memoized
from xpdeval.study.registry import register_metric
from xpdeval.study.result import Missing, Result
from xpdeval.study.study import Study

KEY_VARIABLE = "XPDEVAL_LLM_API_KEY"
_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 30.0
# After this many questions in a row without a reply, the other candidates are spared the wait.
_PATIENCE = 3


@dataclass
class _Judge:
    """One model for one evaluation. Candidates of one form put the same question, so it is kept."""

    ask: Callable[[str], Any]
    retries: int
    answers: dict[str, Result] = field(default_factory=dict)
    failures: int = 0
    last_failure: str = ""

    def answer(self, prompt: str) -> Result:
        if prompt not in self.answers:
            if self.failures >= _PATIENCE:
                return _undefined(f"not asked, after repeated failures: {self.last_failure}")
            self.answers[prompt] = self._asked(prompt)
        return self.answers[prompt]

    def _asked(self, prompt: str) -> Result:
        reason, reminder, replied = "", "", False
        for attempt in range(self.retries + 1):
            pause = _FIRST_PAUSE * 2.0**attempt
            try:
                reply = self.ask(prompt + reminder)
            except NoReply as failure:
                reason, replied = str(failure), replied or failure.replied
                if failure.final:
                    break
            except Exception as error:
                # The user's own client may quote its key, so its message is not repeated.
                reason = f"the model raised {type(error).__name__}"
            else:
                text = str(reply)
                self.failures, replied = 0, True
                if (same := read_answer(text)) is not None:
                    return Result(float(same), math.nan, 1.0, note=as_note(text))
                reason, reminder, pause = f"unreadable answer; {as_note(text)}", REMINDER, 0.0
            if attempt < self.retries:
                time.sleep(min(pause, _LONGEST_PAUSE))
        self.failures, self.last_failure = 0 if replied else self.failures + 1, reason
        return _undefined(f"no answer: {reason}")


def _undefined(note: str) -> Result:
    return Result(math.nan, math.nan, 1.0, "undefined", note)


@register_metric(
    question="Q5", better="higher", needs=("equation", "truth"), per_field=False, worst=0
)
def llm_equivalent(
    case: Case,
    *,
    model: str | os.PathLike[str] | Callable[[str], str] | None = None,
    endpoint: str | None = None,
    api_key: str | None = None,
    timeout: float = 60.0,
    retries: int = 2,
    max_tokens: int = 200,
    device: str = "cpu",
) -> Result:
    r"""Whether a language model takes the candidate for the truth, up to the constants' values.

    .. math:: \mathrm{LLM}\big(\exists\, c \ne 0 :\; \hat F(u; c) \equiv F(u)\big)

    1 or 0, with the model's reasoning as the note; the paper's section 3.1. The constants are
    replaced by placeholders first. It is an opinion: `equivalent` decides the same exactly.

    `model` is a function from a prompt to a reply; or a model's name at `endpoint`, the address of
    an OpenAI-compatible server; or, with no endpoint, a Hugging Face name or folder, run on
    `device` for up to `max_tokens`. There is no default, so nothing leaves the machine unasked. The
    key is `api_key` or the variable XPDEVAL_LLM_API_KEY. A failure, a silence of `timeout` seconds
    or an unreadable answer is tried `retries` more times, and then the row is undefined. A reply
    that the server cut off is never graded. A served model needs the `judge` extra.
    """
    if model is None:
        raise Missing(
            'needs a language model: pass metric("llm_equivalent", model=...), '
            "with endpoint= if it is served"
        )
    if not (callable(model) or isinstance(model, str | os.PathLike)):
        raise ValueError(
            "model is a name, a folder or a function from a prompt to a reply, "
            f"not a {type(model).__name__}. Wrap a client in a function."
        )
    if not (isinstance(retries, int) and 0 <= retries <= 10 and timeout > 0 and max_tokens > 0):
        raise ValueError("retries must be from 0 to 10, and timeout and max_tokens positive.")
    require_true_law(case)

    def judge() -> _Judge:
        if callable(model):
            return _Judge(model, retries)
        if endpoint is not None:
            key = api_key or os.environ.get(KEY_VARIABLE)
            served = Endpoint(endpoint, str(model), key, timeout, retries, case.study.options.seed)
            return _Judge(served, retries)
        if api_key:
            raise ValueError("api_key is for a served model: pass endpoint= too.")
        return _Judge(LocalModel(os.fspath(model), str(device), max_tokens), 0)

    identity = id(model) if callable(model) else str(model)
    key = (identity, endpoint, api_key, timeout, retries, max_tokens, str(device))
    if key not in (judges := _judges(case.study)):
        judges[key] = judge()
    return judges[key].answer(question(*compared(case)))


@memoized
def _judges(study: Study) -> dict[tuple, _Judge]:
    """By their settings. A user's function is known by its identity, since it may have no hash."""
    return {}
