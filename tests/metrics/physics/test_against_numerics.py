"""Random equations: each symbolic answer against an independent numerical one."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import xpdeval as xe
from xpdeval.equation import parse_sum

X = 2 * np.pi * np.arange(64) / 64
K = np.fft.fftfreq(64, 1 / 64)
# Groups of terms, each a coefficient and the orders of its factors. Some are divergences together.
GROUPS = [
    *([(1, orders)] for orders in [(), (0,), (1,), (2,), (3,), (4,), (0, 0), (0, 1), (0, 2)]),
    *([(1, orders)] for orders in [(1, 1), (1, 2), (0, 0, 0), (0, 0, 1), (0, 0, 2), (1, 1, 2)]),
    [(1, (0, 2)), (1, (1, 1))],
    [(1, (0, 0, 2)), (2, (0, 1, 1))],
    [(1, (0, 0, 2)), (1, (0, 1, 1))],
    [(1, (0, 3)), (2, (1, 2))],
]
LAWS = st.lists(
    st.tuples(st.sampled_from([-1.3, -0.7, -0.1, 0.3, 1.1]), st.sampled_from(GROUPS)),
    min_size=1,
    max_size=3,
    unique_by=lambda pair: str(pair[1]),
).map(lambda picks: [(c * weight, orders) for c, group in picks for weight, orders in group])


def text(law):
    def term(orders):
        return "*".join(f"u_{'x' * n}".rstrip("_") for n in orders) or "1"

    return "u_t = " + " + ".join(f"({c!r})*{term(orders)}" for c, orders in law)


def derivative(u, n, k=1.0):
    spectrum = np.fft.fft(u) * (np.abs(K) < 12)
    return np.fft.ifft((1j * k * K) ** n * spectrum).real


def rate(law, u, k=1.0):
    return sum(
        c * np.prod([u * 0 + 1, *(derivative(u, n, k) for n in orders)], axis=0)
        for c, orders in law
    )


def states(count, seed=0):
    rng = np.random.default_rng(seed)
    waves = [np.cos(m * X + rng.uniform(0, 7, (count, 1))) / m for m in (1, 2, 3)]
    return rng.normal(size=(count, 1)) + sum(rng.normal(size=(count, 1)) * wave for wave in waves)


def zero(values):
    return bool(np.abs(values).max() < 1e-7)


def mirror(u):
    return np.roll(u[..., ::-1], 1, axis=-1)


def answers(law, names):
    table = xe.evaluate(text(law), metrics=names).set_index("metric")
    return table.value, table.note


@settings(max_examples=120)
@given(LAWS)
def test_symmetries_and_conservation(law):
    u, v, w = states(4), states(4, 1), states(4, 2)
    f = rate(law, u)

    def linearised(direction):
        h = 1e-2
        near, far = (
            rate(law, u + s * direction) - rate(law, u - s * direction) for s in (h, 2 * h)
        )
        return (8 * near - far) / (12 * h)

    carried, slope = linearised(1.0), derivative(u, 1)
    speed = -(carried * slope).sum() / (slope * slope).sum()
    numerical = {
        "reflection": zero(rate(law, mirror(u)) - mirror(f)),
        "odd_reflection": zero(rate(law, -mirror(u)) + mirror(f)),
        "sign_flip": zero(rate(law, -u) + f),
        "time_reversal": zero(f) or zero(rate(law, mirror(u)) + mirror(f)),
        "galilean": not zero(speed) and zero(carried + speed * slope),
        "conserves_mass": zero(f.mean(axis=-1)),
        "conserves_l2": zero((u * f).mean(axis=-1)),
        "gradient_flow": zero((w * linearised(v) - v * linearised(w)).mean(axis=-1)),
    }
    values, _ = answers(law, list(numerical))
    assert values.to_dict() == {name: float(holds) for name, holds in numerical.items()}


@settings(max_examples=80)
@given(LAWS)
def test_dissipation(law):
    shapes = np.concatenate([states(40), np.ones((1, 64)), np.sin(X)[None]])
    u = np.concatenate([size * shapes for size in (-300, -3, -0.3, -1e-3, 1e-3, 0.3, 3, 300)])
    grows = False
    for k in (0.01, 0.1, 0.4, 1, 3, 10, 100):
        density = u * rate(law, u, k)
        grows |= bool((density.mean(axis=-1) > 1e-9 * np.abs(density).mean(axis=-1) + 1e-13).any())
    value = answers(law, ["dissipates_l2"])[0].item()
    assert np.isnan(value) or value == (not grows)


@settings(max_examples=60)
@given(LAWS)
def test_positivity(law):
    rng = np.random.default_rng(0)
    # Each touches zero at x = 0.
    u = (1 - np.cos(X)) * (states(200) ** 2 * (1 - np.cos(X) * rng.uniform(-1, 1, (200, 1))))
    falls = any(
        (rate(law, size * u, k)[:, 0] < -1e-7 * max(size * k**4, size**3 * k**4, 1)).any()
        for size in (1e-3, 1, 1e2)
        for k in (0.03, 1, 30)
    )
    value = answers(law, ["positivity"])[0].item()
    assert np.isnan(value) or value == (not falls)


@settings(max_examples=60)
@given(LAWS)
def test_scaling(law):
    terms = xe.Equation(text(law)).laws[0].rhs.terms
    rows = [
        (sum(f.space_order * p for f, p in term.factors), 1, term.degree - 1) for term, _ in terms
    ]
    exists = any(
        (a, b) != (0, 0) and all(-a * n + b * one + c * m == 0 for n, one, m in rows)
        for a in range(7 if any(row[0] for row in rows) else 1)
        for b in range(-24, 25)
        for c in range(-12, 13)
    )
    assert answers(law, ["scaling"])[0].item() == exists


@settings(max_examples=12)
@given(LAWS)
def test_runs_agree_with_the_algebra(law):
    # Weak terms on top of hyperdiffusion, which keeps every property that is compared.
    law = [(0.2 * c, orders) for c, orders in law] + [(-0.5, (4,))]
    names = ["reflection", "odd_reflection", "sign_flip", "galilean"]
    metrics = [*names, "conserves_mass", "symmetry_error", xe.metric("mass_drift", time=0.1)]
    table = xe.evaluate(text(law), metrics=metrics).set_index("label")
    pairs = {f"symmetry_error[symmetry={name}]": name for name in names}
    for label, name in (pairs | {"mass_drift[time=0.1]": "conserves_mass"}).items():
        error = table.loc[label]
        assert error.status == "ok"
        assert (error.value <= 3 * error.uncertainty + 1e-11) == table.value[name], label


@settings(max_examples=25)
@given(LAWS)
def test_the_derivative_of_any_flux_gives_that_flux_back(flux):
    body = text([pair for pair in flux if pair[1]] or [(1, (0,))]).removeprefix("u_t = ")
    note = xe.evaluate(f"u_t = -({body})_x", metrics="conserves_mass").note.item()
    found = parse_sum(note.removeprefix("flux = "))
    assert found.coefficients == pytest.approx(parse_sum(body).coefficients)
