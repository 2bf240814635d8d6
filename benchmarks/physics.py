"""The physics checks: their cost, how much they decide, and how often the data's tests err."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import sympy
import xarray as xr
from harness import Figure, best_times

import xpdeval as xe
from xpdeval.equation import variational
from xpdeval.evaluation.properties import properties

SIMULATED = {
    "mass_drift",
    "energy_drift",
    "negativity",
    "symmetry_error",
    "reversibility_error",
    "trivial_solution",
    "weak_residual",
}
LIBRARIES = {
    "1-D": [
        f"u**{p}*{term}"
        for p in range(5)
        for term in ("1", "u_x", "u_xx", "u_xxx", "u_xxxx", "u_x*u_xx")
    ],
    "2-D": [
        f"u**{p}*{term}"
        for p in range(3)
        for term in (
            *("u", "u_x", "u_y", "u_xx", "u_yy"),
            *("u_xy", "u_xxxx", "u_xxyy", "u_x*u_yy", "u_y*u_xxx"),
        )
    ],
}
RUNAWAY = "u_t = u^8*u_xxxxx^4*u_xxxxxxxxxx^3*u_xxxxxxxxxxxx"
PATTERNS = ["space_translation", "rotation", "reflection", "odd_reflection", "sign_flip"]


def run() -> Iterator[Figure]:
    catalog = xe.catalog()
    names = [
        n for n in catalog.metric[catalog.suites.str.contains("physics")] if n not in SIMULATED
    ]
    for label, library in LIBRARIES.items():
        yield from _cost(label, library, [n for n in names if n != "dimensions"])
    seconds = best_times(check=lambda: _cold(RUNAWAY, ["conserves_mass"]), repeats=1)["check"]
    yield Figure("a check that outgrows its work budget", "", seconds, "s", "")
    yield from _decided()
    yield from _false_alarms()


def _cold(equation: str, metrics: list[str]) -> None:
    """Derivatives of terms are remembered between calls, which a first call does not enjoy."""
    variational._term_derivative.cache_clear()
    variational._term_slope.cache_clear()
    xe.evaluate(equation, metrics=metrics)


def _cost(label: str, library: list[str], names: list[str]) -> Iterator[Figure]:
    rhs = " + ".join(f"{(-1) ** i * (0.1 + i / 37):.4f}*{term}" for i, term in enumerate(library))

    def parse_and_expand() -> None:
        sympy.core.cache.clear_cache()
        sympy.expand(sympy.parse_expr(rhs))

    times = best_times(ours=lambda: _cold(f"u_t = {rhs}", names), peer=parse_and_expand)
    work = f"symbolic physics suite, 30 terms, {label}"
    yield Figure(work, "", times["ours"], "s", "< 2")
    yield Figure(
        work,
        "SymPy's parse and expand",
        times["ours"] / times["peer"],
        "x time",
        "<= 20, or under 2 s",
    )


def _decided() -> Iterator[Figure]:
    """Over Burgers' equation with up to three spurious terms, as sparse regression gives."""
    rng = np.random.default_rng(0)
    names = [
        *("reflection", "galilean", "scaling", "time_reversal", "conserves_mass", "conserves_l2"),
        *("dissipates_l2", "gradient_flow", "wasserstein_flow", "positivity"),
    ]
    candidates = {}
    for index in range(100):
        extra = rng.choice(LIBRARIES["1-D"], rng.integers(1, 4), replace=False)
        spurious = "".join(f" + {0.02 * rng.normal():.5f}*{term}" for term in extra)
        candidates[str(index)] = f"u_t = -u*u_x + 0.1*u_xx{spurious}"
    share = xe.evaluate(candidates, metrics=names).value.notna().mean()
    yield Figure(
        "properties decided, 100 Burgers laws with spurious terms", "", 100 * share, "%", ">= 95"
    )


def _false_alarms() -> Iterator[Figure]:
    """Gaussian fields with a ring for a spectrum have every statistical symmetry."""
    k, x = np.fft.fftfreq(96, 1 / 96), np.arange(96.0)
    values = []
    for seed in range(100):
        rng = np.random.default_rng(seed)
        spectrum = np.exp(-((np.hypot(k[:, None], k) - rng.uniform(5, 16)) ** 2) / 8)
        field = np.fft.ifft2(np.fft.fft2(rng.normal(size=(4, 96, 96))) * spectrum).real
        field += 0.1 * field.std() * rng.normal(size=field.shape)
        data = xr.DataArray(field, coords={"t": np.arange(4), "x": x, "y": x})
        values += properties(data).set_index("property").value[PATTERNS].tolist()
    work = "statistical symmetries of 100 symmetric synthetic fields"
    yield Figure(f"{work}: wrongly denied", "", 100 * np.mean(np.equal(values, 0)), "%", "")
    yield Figure(f"{work}: confirmed", "", 100 * np.mean(np.equal(values, 1)), "%", "")
