"""How often a small language model agrees with the exact `equivalent`, on synthetic pairs."""

from __future__ import annotations

import random
from collections.abc import Iterator

from harness import Figure

import xpdeval as xe

MODELS = ("HuggingFaceTB/SmolLM2-135M-Instruct", "google/flan-t5-small")
LAWS = (
    ("u*u_x", "u_xx"),
    ("u*u_x", "u_xxx"),
    ("u*u_x", "u_xx", "u_xxxx"),
    ("u_xx", "u", "u^2"),
    ("u_xx", "u", "u^3"),
    ("u_xx", "u_x^2"),
    ("u_x", "u_xx"),
    ("u_xx", "sin(u)"),
    ("u*u_xx", "u_x^2"),
    ("u", "u_xx", "u_xxxx", "u^3"),
)
SPURIOUS = ("u_x*u_xx", "u^2*u_x", "u^4", "u*u_xxx")


def pairs() -> Iterator[tuple[dict[str, float], dict[str, dict[str, float]]]]:
    """For each law, a refit of it and one candidate with a term added, dropped or swapped."""
    rng = random.Random(0)

    def fitted(terms: tuple[str, ...]) -> dict[str, float]:
        return {term: rng.uniform(-2, 2) for term in terms}

    for k, terms in enumerate(LAWS):
        wrong = ((*terms, SPURIOUS[k % 4]), terms[1:], (*terms[1:], SPURIOUS[k % 4]))[k % 3]
        yield fitted(terms), {"same": fitted(terms), "other": fitted(wrong)}


def run() -> Iterator[Figure]:
    for model in MODELS:
        judge = xe.metric("llm_equivalent", model=model, max_tokens=64)
        verdicts = []
        for truth, candidates in pairs():
            equations = {name: xe.Equation(terms) for name, terms in candidates.items()}
            table = xe.evaluate(equations, truth=xe.Equation(truth), metrics=["equivalent", judge])
            values = table.pivot(index="candidate", columns="metric", values="value")
            verdicts += zip(values["equivalent"], values["llm_equivalent"], strict=True)
        for kind, exact in (("equivalent", 1), ("different", 0)):
            said = [opinion for value, opinion in verdicts if value == exact]
            work = f"llm_equivalent by {model}, {len(said)} {kind} pairs"
            yield Figure(work, "equivalent", said.count(exact) / len(said), "share that agree")
