"""Reading `candidates=`, `truth=` and `dictionary=` in the terms of the data."""

from __future__ import annotations

import numbers
import os
import re
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xpdeval import equation as equations
from xpdeval._text import split
from xpdeval.equation import EquationError, Term
from xpdeval.equation.equation import written_form
from xpdeval.equation.parsing.scope import differentiated_names
from xpdeval.fields.align import align
from xpdeval.fields.errors import FieldError
from xpdeval.fields.field import Field, off_grid
from xpdeval.study.observations import Observations
from xpdeval.study.study import Candidate, Origin

_LONGEST_NAME = 200
_WRAP = (
    "A dict here names the candidates, but {}. If it is one equation, wrap it: Equation({{...}})."
)


@dataclass(frozen=True, eq=False)
class FittedLaw:
    """A model of a `Fit` at its constants, with its `form` as it was written."""

    equation: equations.Equation
    form: str
    origin: Origin


@dataclass(frozen=True, eq=False)
class CandidateReader:
    """With `errors` as "rows", a candidate that cannot be read is kept, with the reason."""

    observations: Observations | None
    errors: str = "raise"
    _caches: dict[Hashable, dict[Hashable, Any]] = field(default_factory=dict)

    @property
    def data(self) -> Field | None:
        return self.observations.field if self.observations else None

    def candidates(self, given: Any) -> tuple[Candidate, ...]:
        if isinstance(given, pd.DataFrame | os.PathLike):
            given = equations.read_equations(given)
        if isinstance(given, pd.Series):
            named = given.index.is_unique and not pd.api.types.is_integer_dtype(given.index)
            given = given.to_dict() if named else given.tolist()
        if isinstance(given, Mapping) and not isinstance(given, xr.Dataset):
            found = [self.listed(item, name) for name, item in self._named(given).items()]
        else:
            found = _numbered([self.listed(item) for item in items_given(given)])
        if not found:
            raise ValueError("There are no candidates. Pass an equation, a list or a dict by name.")
        return tuple(found)

    def listed(self, item: Any, name: str | None = None) -> Candidate:
        try:
            if isinstance(item, xr.DataArray | xr.Dataset):
                return self._predicted(item, name)
            return self._equation(item, name)
        except (EquationError, FieldError) as error:
            reason = self._reason(item, error)
            if self.errors == "raise":
                error.args = (reason if name is None else f"In {name!r}: {reason}",)
                raise
        text = " ".join(item.split()) if isinstance(item, str) else type(item).__name__
        # Indented lines quote the text and point at the fault, which a table's cell cannot.
        reason = " ".join(line for line in reason.splitlines() if not line.startswith(" "))
        return Candidate(name or text[:_LONGEST_NAME] or "(empty)", unreadable=reason)

    def _reason(self, item: Any, error: Exception) -> str:
        if isinstance(item, str) and os.path.exists(item):
            return f"{item!r} is a path. Read it with read_equations or open_field."
        if isinstance(error, EquationError) and self.data is not None:
            for variable, place in self.data.left_out:
                if re.search(rf"\b{re.escape(variable)}(_[txyz_]+)?\b", str(error)):
                    return off_grid(place, self.data.space)
            evolving = set(item.variables if isinstance(item, equations.Equation) else ())
            evolving = differentiated_names(item)[0] if isinstance(item, str) else evolving
            lacking = sorted(evolving - {*self.data.variables, self.data.name})
            if len(evolving) > 1 and lacking and "start=" not in str(error):
                hint = f"For a field that was not observed, pass start={{{lacking[-1]!r}: ...}}."
                return f"{error}\n{hint}"
        return str(error)

    def _equation(self, item: Any, name: str | None) -> Candidate:
        if isinstance(item, FittedLaw):
            found = self._equation(item.equation, name)
            counts = dict(zip(found.variables, item.origin.in_laws.values(), strict=True))
            return replace(found, origin=replace(item.origin, in_laws=counts), cache={})
        if isinstance(item, np.ndarray):
            raise FieldError(
                "A bare array has no coordinates to align. Label it: data.copy(data=array)."
            )
        stated = equations.as_equation(item, *self._context(), complex_fields=self._complex)
        self._check_observed(stated)
        note, scales = "", self.observations.scales if self.observations else {}
        if stated.unexpanded:
            dims = stated.dims or ("x",)
            stated = stated.bind(None, dims)
            note = f"there is no data, so ∇ is taken along {', '.join(dims)} alone"
        solved = stated.rescaled(scales, self._context()[1]) if scales else stated
        cache = self._caches.setdefault(stated, {})
        name, written = name or str(stated), written_form(item)
        return Candidate(name, stated, solved, note=note, cache=cache, written=written)

    def _check_observed(self, equation: equations.Equation) -> None:
        unobserved = set(self.observations.unobserved if self.observations else ())
        if lawless := sorted(unobserved.intersection(equation.given)):
            raise EquationError(
                f"{lawless[0]} has a start but no law, and is not in the data. Add either."
            )
        if unobserved.issuperset(equation.variables):
            raise EquationError(
                f"start= names {', '.join(equation.variables)}, which the data does not, so there "
                "is nothing to score. Give the data that name, or pass its start with no name."
            )

    def truth(self, item: Any) -> Candidate | None:
        if isinstance(item, xr.DataArray | xr.Dataset):
            raise TypeError("truth= takes the true equation. The true field goes in data=.")
        return None if item is None else replace(self, errors="raise").listed(item, "truth")

    def dictionary(self, given: Any, known: Iterable[Candidate]) -> tuple[Term, ...] | None:
        """The distinct terms of a list of texts, or of one text with commas."""
        if given is None:
            return None
        fields, dims, _ = self._context()
        if fields is None:
            stated = [c.stated for c in known if c.stated is not None]
            fields = tuple(dict.fromkeys(n for e in stated for n in (*e.variables, *e.given)))
        options = {"fields": fields} | ({"dims": dims} if dims else {})
        terms = []
        for item in split(given) if isinstance(given, str) else given:
            parsed = equations.parse_sum(str(item), **options, complex_fields=self._complex)
            terms += [term for term, _ in parsed.terms]
        if not terms:
            raise ValueError(
                'dictionary= is empty. List its terms, such as ["u", "u*u_x", "u_xx"].'
            )
        return tuple(dict.fromkeys(terms))

    @property
    def _complex(self) -> bool:
        return self.observations is not None and self.observations.is_complex

    def _context(self) -> tuple[Any, Any, bool]:
        if self.data is None:
            return None, None, False
        return self.data.variables, self.data.space_names, self.data.lone

    def _predicted(self, item: xr.DataArray | xr.Dataset, name: str | None) -> Candidate:
        if (data := self.observations) is None:
            raise FieldError("A predicted field needs data to be compared with: pass data=.")
        aligned = align(item, data.field, data.training.whole_frames())
        return Candidate(name or "prediction", prediction=aligned)

    def _named(self, given: Mapping[Any, Any]) -> dict[str, Any]:
        if any(isinstance(item, numbers.Number) for item in given.values()):
            raise EquationError(_WRAP.format("this one has numbers as values"))
        fields = {"u"} if self.data is None else {*self.data.variables, self.data.name}
        if given and set(given) <= fields:
            raise EquationError(_WRAP.format("its keys are the data's fields"))
        named = {str(name): item for name, item in given.items()}
        if len(named) < len(given) or not all(name.strip() for name in named):
            raise ValueError("Each candidate needs a name of its own, and one that is not empty.")
        return named


def items_given(given: Any) -> list[Any]:
    if isinstance(given, str | xr.DataArray | xr.Dataset | np.ndarray):
        return [given]
    if not isinstance(given, Iterable):
        return [given]
    items = list(given)
    # (names, coefficients) is one equation.
    if len(items) == 2 and isinstance(items[1], list | tuple | np.ndarray):
        first = next(iter(np.ravel(np.asarray(items[1], object))), None)
        if isinstance(first, numbers.Number):
            return [tuple(items)]
    return items


def _numbered(candidates: list[Candidate]) -> list[Candidate]:
    """Unnamed candidates that would share a name get " (2)", " (3)" and so on."""
    seen: dict[str, int] = {}
    numbered = []
    for candidate in candidates:
        count = seen[candidate.name] = seen.get(candidate.name, 0) + 1
        numbered.append(
            replace(candidate, name=f"{candidate.name} ({count})") if count > 1 else candidate
        )
    return numbered
