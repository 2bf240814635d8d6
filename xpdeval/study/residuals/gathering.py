"""The moments of a table, from what earlier batches left where possible.

The weak table keeps a column for each term, so that a new term costs one column and a new set of
known terms no pass over the data. Data too large for that is reduced as it is read.
"""

from __future__ import annotations

import contextlib
from collections.abc import Hashable
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
from cachetools import LRUCache

from xpdeval.equation.terms import Term
from xpdeval.study.memo import memoized
from xpdeval.study.observations import Observations
from xpdeval.study.residuals.moments import TableMoments
from xpdeval.study.residuals.term_table import TermTable, costly
from xpdeval.study.residuals.weak import WeakColumns, WeakTable
from xpdeval.study.study import Study

#: Values kept for one data set (256 MB), and the most that the columns of one table may have.
_KEPT, _ONE_TABLE = 2**25, 2**22
# What Python spends on an entry, in values, so that many small ones count too.
_OVERHEAD = 256


@dataclass(frozen=True, eq=False)
class _Holdings:
    """What is at hand for a table, and the `request` that a pass must still meet."""

    request: TermTable | None = None
    moments: TableMoments | None = None
    columns: dict[Term, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)


def requests_for(study: Study, table: TermTable) -> list[TermTable]:
    """What a pass over the data must gather for this table."""
    request = _holdings(study, table).request
    return [request] if request else []


def keeps_columns(table: WeakTable, data: Observations) -> bool:
    return table.column_size * len(table.terms) * data.field.n_members <= _ONE_TABLE


@memoized
def moments_of(study: Study, table: TermTable) -> TableMoments:
    """With an axis per ensemble dim, then time and space; of length 1 where not a `by` dim."""
    held, data = _holdings(study, table), study.data
    if held.moments is not None:
        return held.moments
    moments = study.total(table) if held.request is table else _from_columns(study, table, held)
    moments = moments.reshaped((*data.field.ensemble_shape, *moments.count.shape[1:]))
    for axis, dim in enumerate(data.field.ensemble):
        moments = moments if dim in data.by else moments.pooled(axis)
    with contextlib.suppress(ValueError):  # It is larger than the whole cache.
        _recent(data)[table.key] = moments
    return moments


@memoized
def _holdings(study: Study, table: TermTable) -> _Holdings:
    data, recent = study.data, _recent(study.data)
    if (moments := recent.get(table.key)) is not None:
        return _Holdings(moments=moments)
    if not (isinstance(table, WeakTable) and keeps_columns(table, data)):
        return _Holdings(table)
    kind = _kind_of_column(data, table)
    known = {term: recent[kind, term] for term in table.terms if (kind, term) in recent}
    if new := tuple(term for term in table.terms if term not in known):
        settings: dict[str, Any] = {f.name: getattr(table, f.name) for f in fields(table)} | {
            "terms": new
        }
        return _Holdings(WeakColumns(**settings, among=table.leaves), columns=known)
    return _Holdings(columns=known)


def _from_columns(study: Study, table: Any, held: _Holdings) -> TableMoments:
    new = study.total(held.request) if held.request else {}
    for term, column in new.items():
        _recent(study.data)[_kind_of_column(study.data, table), term] = column
    columns = held.columns | new
    integrals, valid = zip(*(columns[term] for term in table.terms), strict=True)
    with np.errstate(all="ignore"):
        return table.moments(np.stack(integrals, axis=1), valid[0])


def _kind_of_column(data: Observations, table: WeakTable) -> Hashable:
    """All that a term's column owes to its table: the test functions, and the points left out."""
    return table.basis, table.draws, table.is_complex, costly(table.required, data), table.poles


@memoized
def _recent(data: Observations) -> LRUCache[Hashable, Any]:
    def size(entry: Any) -> int:
        arrays = entry if isinstance(entry, tuple) else vars(entry).values()
        return _OVERHEAD + sum(array.size for array in arrays)

    return LRUCache(_KEPT, size)
