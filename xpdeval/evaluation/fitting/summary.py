"""A fit in words and short tables: for the terminal, for Jupyter and for a paper."""

from __future__ import annotations

import html
import math
import re
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from xpdeval._text import listed, number, one_line
from xpdeval.equation.latex import typeset
from xpdeval.equation.latex_text import for_latex, latex_number

_WIDTH, _MOST_DIGITS = 100, 9
_CONSTANTS = ("constant", "value ± s.e.", "95% interval", "units", "status")
_MODELS = ("model", "constants", "χ²", "AICc", "held-out error", "above the best")


def rounded(value: float, uncertainty: float, least: int = 1, beside: float = 0.0) -> str:
    """To the second digit of the uncertainty, and to at `least` so many significant ones.

    A small number `beside` one that has no exponent gets none either.

    >>> [rounded(v, 0.0123) for v in (0.70596, 12.3)], rounded(1039.4, 770), rounded(8.01e-4, 5e-5)
    (['0.706', '12.300'], '1040', '8.01e-4')
    """
    if not (0 < uncertainty < math.inf and math.isfinite(value) and value):
        return number(value)
    size, place = (int(f"{abs(v):.1e}".partition("e")[2]) for v in (value, uncertainty))
    digits = min(max(size - place + 2, least), _MOST_DIGITS)
    if -4 < size < 6 or (-7 < size < 0 and 1e-3 <= abs(beside) < 1e6):
        decimals = digits - 1 - size
        return f"{round(value, decimals):.{max(decimals, 0)}f}"
    mantissa = f"{value / 10.0**size:.{digits - 1}f}"
    return f"{mantissa}e{size}"


class ConstantLine(NamedTuple):
    name: str
    labels: str
    value: str
    uncertainty: str
    low: str
    high: str
    units: str
    status: str
    note: str

    @property
    def title(self) -> str:
        return f"{self.name} [{self.labels}]" if self.labels else self.name

    @property
    def cells(self) -> tuple[str, ...]:
        value = f"{self.value} ± {self.uncertainty}" if self.uncertainty else self.value
        interval = self.low and f"{self.low} to {self.high}"
        return self.title, value, interval, self.units, self.status


@dataclass(frozen=True, eq=False)
class FitSummary:
    """From a Fit's tables. `fixed` has the constants that each model held."""

    constants: pd.DataFrame
    comparison: pd.DataFrame
    forms: Mapping[str, str]
    fixed: Mapping[str, Mapping[str, float]]

    @property
    def answer(self) -> str:
        """Which model the data prefers, and what it leaves open about that one."""
        table = self.comparison
        best, *others = map(_in_a_sentence, table.candidate)
        ran = table.iloc[1:][table.holdout_error.iloc[1:] < math.inf]
        tied, beaten = ([*map(_in_a_sentence, ran.candidate[ran.tied == t])] for t in (True, False))
        if tied:
            words = f"The data cannot tell {listed([best, *tied])} apart"
            words += f", and prefers them to {listed(beaten)}." if beaten else "."
        elif beaten:
            words = f"The data prefers {best} to {listed(beaten)}."
        else:
            words = f"Only {best} could be fitted." if others else f"{best} was fitted."
        own = self.lines(table.candidate.iloc[0])
        if loose := list(dict.fromkeys(c.name for c in own if c.status == "unresolved")):
            words += f" {listed(loose)}{f' of {best}' * bool(others)}"
            words += f" {'are' if loose[1:] else 'is'} unresolved."
        return words

    def lines(self, model: str) -> list[ConstantLine]:
        dims = self.constants.columns[self.constants.columns.get_loc("note") + 1 :]
        lines = []
        for row in self.constants[self.constants.candidate == model].to_dict("records"):
            labels = ", ".join(f"{dim}={row[dim]}" for dim in dims if pd.notna(row[dim]))
            error = row["uncertainty"]
            parts = ("value", "uncertainty", "low", "high")
            numbers = [rounded(row[part], error, 2, row["value"]) for part in parts]
            numbers = ["" if text == "nan" else text for text in numbers]
            words = row["constant"], labels, *numbers, row["units"], row["status"], row["note"]
            lines.append(ConstantLine(*map(one_line, words)))
        for name, value in self.fixed.get(model, {}).items():
            lines.append(ConstantLine(name, "", number(value, 6), "", "", "", "", "fixed", ""))
        return lines

    def notes(self, model: str) -> list[str]:
        """Each remark once, with the constants that it is about unless that is all of them."""
        lines = [line for line in self.lines(model) if line.status != "fixed"]
        about: dict[str, list[str]] = {}
        for line in lines:
            for remark in filter(None, line.note.split("; ")):
                about.setdefault(remark, []).append(line.title)
        return [
            f"{listed(titles)}: " * (len(titles) < len(lines)) + remark
            for remark, titles in about.items()
        ]

    @property
    def models(self) -> list[tuple[str, ...]]:
        rows = []
        for place, row in enumerate(self.comparison.itertuples()):
            error = row.difference_uncertainty
            gap = f"{rounded(row.difference, error)} ± {rounded(error, error, 1, row.difference)}"
            gap = gap + " (tied)" * row.tied if place and math.isfinite(row.difference) else ""
            scores = number(row.chi2), f"{row.aicc:.1f}", number(row.holdout_error)
            scores_shown = ("" if score == "nan" else score for score in scores)
            rows.append((one_line(row.candidate), str(row.n_constants), *scores_shown, gap))
        return rows

    def form(self, model: str) -> str:
        """Empty for a model that is called by its form."""
        form = one_line("; ".join(self.forms[model].splitlines()))
        return form * (self.forms[model] != model)

    def text(self) -> str:
        wrapper = textwrap.TextWrapper(_WIDTH, initial_indent="  - ", subsequent_indent="    ")
        blocks = [textwrap.fill(self.answer, _WIDTH)]
        for model in self.comparison.candidate:
            lines = [": ".join(filter(None, [one_line(model), self.form(model)]))]
            lines += _aligned([_CONSTANTS, *(line.cells for line in self.lines(model))])
            lines += map(wrapper.fill, self.notes(model))
            blocks.append("\n".join(lines))
        return "\n\n".join([*blocks, "\n".join(_aligned([_MODELS, *self.models]))])

    def html(self) -> str:
        # These classes keep MathJax in Jupyter from reading a name's $ as maths.
        parts = ['<div class="fit tex2jax_ignore mathjax_ignore">']
        parts.append(f'<p class="lead"><strong>{html.escape(self.answer)}</strong></p>')
        for model in self.comparison.candidate:
            name, form = html.escape(one_line(model)), html.escape(self.form(model))
            parts.append(f"<p><strong>{name}</strong>{form and f': <code>{form}</code>'}</p>")
            parts.append(_html_table(_CONSTANTS, [line.cells for line in self.lines(model)]))
            if notes := "<br>".join(map(html.escape, self.notes(model))):
                parts.append(f'<p class="key"><small>{notes}</small></p>')
        parts += ["<p><strong>Comparison</strong></p>", _html_table(_MODELS, self.models)]
        return "\n".join([*parts, "</div>"])

    def latex(self) -> str:
        rows, loose = [], False
        for model in self.comparison.candidate:
            rows.append(r"\midrule")
            for place, line in enumerate(self.lines(model)):
                plain = re.fullmatch("[A-Za-z]+", line.name)
                name = f"${typeset(line.name)}$" if plain else for_latex(line.name)
                name += f" ({for_latex(line.labels)})" * bool(line.labels)
                value = r" $\pm$ ".join(map(latex_number, filter(None, line[2:4])))
                value += r"$^\dagger$" * (line.status == "unresolved")
                loose |= line.status == "unresolved"
                interval = " to ".join(map(latex_number, filter(None, [line.low, line.high])))
                cells = for_latex(model) * (not place), name, value, interval or line.status
                rows.append(" & ".join([*cells, _latex_units(line.units)]) + r" \\")
        head = r"Model & Constant & Value $\pm$ s.e. & 95\% interval & Units \\"
        foot = [r"\multicolumn{5}{l}{\footnotesize $^\dagger$Not fixed by the data.} \\"] * loose
        lines = r"\begin{tabular}{llrrl}", r"\toprule", head, *rows, r"\bottomrule", *foot
        return "\n".join([*lines, r"\end{tabular}", ""])


def _in_a_sentence(name: str) -> str:
    return f'"{one_line(name)}"' if " " in name else one_line(name)


def _latex_units(units: str) -> str:
    units = re.sub(r"\bum\b", "μm", units).replace("µ", "μ").replace("*", "·")
    parts = re.split(r"\^(-?[\d.]+)", units)
    return "".join(f"$^{{{part}}}$" if at % 2 else for_latex(part) for at, part in enumerate(parts))


def _used(rows: list[tuple[str, ...]]) -> list[tuple[str, ...]]:
    """Without the columns that have only a heading."""
    return list(zip(*(c for c in zip(*rows, strict=True) if any(c[1:])), strict=True))


def _aligned(rows: list[tuple[str, ...]]) -> list[str]:
    rows = _used(rows)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _html_table(head: tuple[str, ...], rows: list[tuple[str, ...]]) -> str:
    if not rows:
        return ""

    def line(tag: str, cells: tuple[str, ...]) -> str:
        return f"<tr>{''.join(f'<{tag}>{html.escape(cell)}</{tag}>' for cell in cells)}</tr>"

    head, *rows = _used([head, *rows])
    body = "\n".join(line("td", row) for row in rows)
    table = f"<thead>{line('th', head)}</thead><tbody>\n{body}\n</tbody>"
    return f'<div class="scroll"><table class="comparison">{table}</table></div>'
