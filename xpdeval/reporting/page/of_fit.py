"""The report's contents for a Fit, whose members and models may each need a study of their own."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from xpdeval.evaluation.fitted import fit_among, parts_of, stacked
from xpdeval.evaluation.setting import set_up
from xpdeval.reporting.page.contents import ReportData, evaluate_into, judge


def contents_of_fit(
    candidates: Any, data: Any, options: Mapping[str, Any], **asked: Any
) -> ReportData:
    """The scores cover every part. The pictures are of the one with the best model."""
    fit, parts = fit_among(candidates), parts_of(candidates, data, {**options, "by": None})
    assert fit is not None
    best = fit.comparison.candidate.iloc[0]
    shown, reports = next((part for part in parts if best in part.candidates), parts[0]), []
    for part in parts:
        study = set_up(part.candidates, part.data, **part.options)
        own: dict[str, Any] = asked | {"metrics": list(asked["metrics"])}
        if own["generalize"] == "auto" and part.labels != shown.labels:
            own["generalize"] = False
        reports.append(ReportData(study, part.data, options=part.options, **own))
        evaluate_into(reports[-1])
    main = reports[parts.index(shown)]
    report = replace(main, table=stacked(parts, (own.table for own in reports)), given=options)
    report.others = [c for own in reports if own is not main for c in own.study.candidates]
    if len(parts) > 1:
        report.part = ", ".join(f"{dim} = {label}" for dim, label in shown.labels.items())
        if any(name not in shown.candidates for part in parts for name in part.candidates):
            report.part = " at ".join(filter(None, [", ".join(shown.candidates), report.part]))
    judge(report)
    return report
