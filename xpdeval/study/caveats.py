"""What a reader of a row must know, as codes for programs and as sentences for people."""

from __future__ import annotations

import enum
import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

# A floor that holds this share of the variance could hide a solution that is 30% off.
_SENSITIVE = 0.02
#: The share of a `DATA_ERROR` that is added to the uncertainty: half of what it may leave over.
DATA_ERROR_DOUBT = 0.1


class Code(enum.StrEnum):
    """The codes of the `caveats` column. Users keep tables, so a code never changes its meaning."""

    HELD_OUT = enum.auto()
    MISSING_VALUES = enum.auto()
    SPIKES = enum.auto()
    SCATTERED = enum.auto()
    PREDICTED_FIELD = enum.auto()
    UNREADABLE = enum.auto()
    NO_TRAJECTORY = enum.auto()
    DRIVEN_WALLS = enum.auto()
    EDGES_EXPLAIN = enum.auto()
    HOLE = enum.auto()
    LARGE_MEAN = enum.auto()
    COPIES_NOISE = enum.auto()
    HIDDEN_NOISE = enum.auto()
    SOURCE_SCHEME = enum.auto()
    DATA_ERROR = enum.auto()
    MIMICS_TERM = enum.auto()
    TERMINAL_VALUE = enum.auto()
    WRAPPED = enum.auto()
    UNWRAPPED = enum.auto()
    PAST_HORIZON = enum.auto()
    BUILDS_UP = enum.auto()
    NOT_CONVERGENT = enum.auto()
    ORDER_DIFFERS = enum.auto()
    SENSITIVE = enum.auto()
    TRUTH_MISFIT = enum.auto()
    DRAWS = enum.auto()
    TRUTH_FITS = enum.auto()
    HAS_UNITS = enum.auto()
    COMPACT = enum.auto()
    TRUTH_COMPACT = enum.auto()
    FITS_SECOND_ORDER = enum.auto()
    COMMON_FACTOR = enum.auto()
    SWAPPED_AXES = enum.auto()
    STATED_ERROR = enum.auto()
    NO_PATTERN = enum.auto()
    LIKE_NOISE = enum.auto()
    PARTLY_NOISE = enum.auto()
    GREY_LEVELS = enum.auto()
    NEEDS_PERIODIC_BOX = enum.auto()
    METHOD_FAILED = enum.auto()
    TRUTH_UNRESOLVED = enum.auto()


_CODES = frozenset(Code)

#: A code with no sentence stands beside a note that says more than a fixed one could.
SENTENCES: Mapping[Code, str] = {
    Code.HELD_OUT: "scored outside the training part",
    Code.MISSING_VALUES: "{:.0f} missing values left out",
    Code.SPIKES: (
        "{:.0f} values left out as spikes or jumps of single sensors: if they are real, set "
        "attrs['spikes'] = 0"
    ),
    Code.PREDICTED_FIELD: "needs an equation, and this candidate is a predicted field",
    Code.EDGES_EXPLAIN: (
        "the edges that drive the run give most of the data by themselves, which makes this "
        "{:.3g} times smaller than it is against the rest"
    ),
    Code.HOLE: (
        "the run goes straight through a hole in the data, which may be an obstacle with a "
        "boundary of its own: read weak_residual, or crop the hole out"
    ),
    Code.LARGE_MEAN: (
        "the data's mean makes this {:.3g} times smaller than it is against the variation"
    ),
    Code.COPIES_NOISE: (
        "its squared error is only {:.0%} of the noise's variance, so it has copied the data's "
        "noise: score it on data that it was not fitted to"
    ),
    Code.HIDDEN_NOISE: (
        "the data holds what may be smoothed noise, of a size that cannot be measured: floors "
        "leave it out, so a misfit may not be the equation's"
    ),
    Code.SOURCE_SCHEME: (
        "the error of plain finite differences explains {:.0%} of the residual, as if the data "
        "came from a coarse solver, so a misfit may not be the equation's"
    ),
    Code.DATA_ERROR: "{:.3g} of the floor is the data's truncation error",
    Code.MIMICS_TERM: "a small diffusion or dispersion that the law lacks would look the same",
    Code.TERMINAL_VALUE: (
        "it fits the data, but is well-posed only backwards in time, as a terminal-value problem "
        "is: reverse time with u.assign_coords(t=-u.t), and negate the right-hand side"
    ),
    Code.WRAPPED: (
        "the data jumps by {:.4g}, as a phase that wraps does, and this score depends on the "
        "branch: unwrap it yourself or, if the jumps are real, set attrs['wrapped'] = 0"
    ),
    Code.UNWRAPPED: "the data jumps by {:.4g}, as a phase that wraps does, and was unwrapped",
    Code.PAST_HORIZON: (
        "past the horizon, t = {:.4g}, that the noise or the precision allows: equally good "
        "solutions part there, so read valid_time, spectrum_distance and histogram_distance"
    ),
    Code.SENSITIVE: "it magnifies the doubt in its initial condition, so its floor is high",
    Code.COMPACT: "{:g} in compact form",
    Code.TRUTH_COMPACT: "the truth has {:g} in compact form",
    Code.TRUTH_MISFIT: (
        "the stated truth does not fit the data itself (it scores {:.3g}), which usually means "
        "swapped axes or a wrong scale"
    ),
    Code.FITS_SECOND_ORDER: (
        "its right-hand side fits the second time derivative, not the first: write u_tt for u_t"
    ),
    Code.STATED_ERROR: "the stated coefficients miss that part by {:.3g} beyond the floor",
    Code.COMMON_FACTOR: "its coefficients fit when multiplied by {:.3g}",
    Code.SWAPPED_AXES: "it fits the data with two axes swapped: check which dim is which",
    Code.NO_PATTERN: (
        "its runs have formed no pattern by the last frame: they are still filtered noise, as "
        "those of any law are at first"
    ),
    Code.LIKE_NOISE: (
        "its patterns are no nearer the frames than noise filtered to their spectrum, which "
        "scores {:.2g}"
    ),
    Code.PARTLY_NOISE: "it explains only {:.0%} of what sets the frames apart from filtered noise",
    Code.TRUTH_UNRESOLVED: "it is unresolved for the true law too, as under chaos",
    Code.GREY_LEVELS: "grey levels are not heights, so a misfit may be the instrument's",
    Code.BUILDS_UP: (
        "the error is small over the first tenth of the record, then builds up: under chaos any "
        "small one does, the data's own too, so read segment_nmse and valid_time"
    ),
}


@dataclass(frozen=True)
class Caveat:
    """`str` gives its sentence for `note`, and `token` its entry in `caveats`.

    >>> Caveat(Code.MISSING_VALUES, 12).token, str(Caveat(Code.MISSING_VALUES, 12))
    ('missing_values=12', '12 missing values left out')
    """

    code: Code
    number: float = math.nan

    @property
    def token(self) -> str:
        if math.isnan(self.number):
            return str(self.code)
        return (
            f"{self.code}={self.number if isinstance(self.number, int) else f'{self.number:.4g}'}"
        )

    def __str__(self) -> str:
        if self.code is Code.COMMON_FACTOR:
            return _off_by(self.number)
        return SENTENCES.get(self.code, "").format(self.number)


def _off_by(factor: float) -> str:
    """In words, for coefficients that fit the data once they are multiplied by `factor`."""
    if factor < 0:
        return f"{SENTENCES[Code.COMMON_FACTOR].format(factor)}: their sign is wrong"
    if not 0.5 < factor < 2:
        size = (
            f"{factor:.3g} times too small" if factor > 1 else f"{1 / factor:.3g} times too large"
        )
        return f"its coefficients are about {size}, as if a unit were wrong"
    percent = 100 * abs(1 / factor - 1)
    percent = round(percent, 0 if percent > 1 else 1)
    return f"its coefficients are about {percent:g}% too {'small' if factor > 1 else 'large'}"


def sensitivity(apart: np.ndarray | float, variation: np.ndarray | float) -> tuple[Caveat, ...]:
    """From the squared distance between equally good runs, and the data's squared variation."""
    share = float(np.nansum(apart) / (np.nansum(variation) or math.inf))
    return (Caveat(Code.SENSITIVE),) if share > _SENSITIVE else ()


@functools.lru_cache(maxsize=1024)
def read_caveats(column: str) -> Mapping[Code, Caveat]:
    """One row's caveats. A code from a later release is passed over."""
    parts = (token.partition("=") for token in column.split())
    return {
        Code(name): Caveat(Code(name), float(number if number and name != Code.DRAWS else "nan"))
        for name, _, number in parts
        if name in _CODES
    }
