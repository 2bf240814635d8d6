"""What a metric can ask for through its positional arguments."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import xarray as xr

from xpdeval.study.case import Case
from xpdeval.study.statistics import TRACK, Comparison, Statistic
from xpdeval.study.study import Study


class Input:
    """Annotate an argument with a subclass, and the metric is given `of(case, params)`.

    `params` holds all of the metric's parameters, defaults included, and `named`, which is False
    if the metric came with a suite.
    """

    #: Any of "data", "equation", "truth" and "dictionary".
    needs: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def statistics(
        cls, study: Study, params: Mapping[str, Any]
    ) -> Iterable[Statistic | Comparison]:
        """What the pass over the data must gather. Anything left out costs a pass of its own."""
        return ()

    @classmethod
    def of(cls, case: Case, params: Mapping[str, Any]) -> Any:
        raise NotImplementedError


@dataclass(frozen=True)
class Compared(Input):
    """The sums of one comparison, by name: `compared["squared"]`. Subclasses say which."""

    case: Case
    made: Comparison
    needs = ("data",)

    @classmethod
    def comparison(cls, study: Study, params: Mapping[str, Any]) -> Comparison:
        raise NotImplementedError

    @classmethod
    def statistics(cls, study: Study, params: Mapping[str, Any]) -> Iterable[Comparison]:
        return (cls.comparison(study, params),)

    @classmethod
    def of(cls, case: Case, params: Mapping[str, Any]) -> Self:
        return cls(case, cls.comparison(case.study, params))

    def __getitem__(self, name: str) -> xr.DataArray:
        return self.case.sum(self.made, name)

    def of_field(self, variable: str) -> Self:
        return replace(self, case=replace(self.case, variables=(variable,)))


class _CaseInput(Input):
    @classmethod
    def of(cls, case: Case, params: Mapping[str, Any]) -> Any:
        return case


class _EquationInput(Input):
    needs = ("equation",)

    @classmethod
    def of(cls, case: Case, params: Mapping[str, Any]) -> Any:
        return case.stated


class _TruthInput(Input):
    needs = ("truth",)

    @classmethod
    def of(cls, case: Case, params: Mapping[str, Any]) -> Any:
        return case.study.stated_truth


class _DictionaryInput(Input):
    needs = ("dictionary",)

    @classmethod
    def of(cls, case: Case, params: Mapping[str, Any]) -> Any:
        return case.study.dictionary


class WholeField(Input):
    """A labelled field, handed over one cell of the `by` dims at a time."""

    needs = ("data",)


class _Prediction(WholeField):
    @classmethod
    def statistics(cls, study: Study, params: Mapping[str, Any]) -> Iterable[Comparison]:
        study.keeps_frames = not study.data.field.chunked
        return (TRACK,)

    @classmethod
    def of(cls, case: Case, params: Mapping[str, Any]) -> Any:
        return case.scored(case.prediction())


class _ReferenceField(WholeField):
    @classmethod
    def of(cls, case: Case, params: Mapping[str, Any]) -> Any:
        return case.scored(case.data.field.data)


BY_NAME: dict[str, type[Input]] = {
    "case": _CaseInput,
    "equation": _EquationInput,
    "truth": _TruthInput,
    "dictionary": _DictionaryInput,
    "prediction": _Prediction,
    "reference": _ReferenceField,
}
