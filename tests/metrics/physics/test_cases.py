"""The labelled equations, and the paper's two examples."""

import json
import re

import pytest

import xpdeval as xe
from xpdeval.equation import parse_sum


@pytest.fixture(scope="module")
def cases(shared):
    return json.loads((shared / "cases" / "physics.json").read_text())


def test_every_labelled_property_is_decided_rightly(cases):
    wrong = []
    for case in cases:
        table = xe.evaluate(case["equation"], metrics=list(case["properties"]))
        assert set(table.metric) == set(case["properties"])
        wrong += [
            (case["name"], row.variable, row.metric, row.note)
            for row in table.itertuples()
            if row.value != case["properties"][row.metric] or not row.note
        ]
    assert not wrong


def test_each_flux_is_right(cases, row):
    for case in (case for case in cases if "flux" in case):
        found = parse_sum(row(case["equation"], "conserves_mass").note.removeprefix("flux = "))
        assert found.coefficients == pytest.approx(parse_sum(case["flux"]).coefficients)


def test_each_galilean_speed_is_right(cases, row):
    for case in (case for case in cases if "galilean_speed" in case):
        speed = re.match(r"speed (\S+):", row(case["equation"], "galilean").note)[1]
        assert float(speed) == pytest.approx(case["galilean_speed"])


@pytest.mark.parametrize("name", ["conserves_mass", "galilean"])
def test_b_loses_two_properties_through_its_linear_term_alone(row, name):
    b = "u_t = -0.89*u*u_x - 0.9*u_xx - 0.85*u_xxxx + 0.0004*u - 0.0008*u_x*u_xx"
    found = row(b, name)
    assert found.value == 0
    assert "0.0004*u" in found.note
    assert "u_x*u_xx" not in found.note
    assert "u*u_x" not in found.note
    assert row(b.replace("+ 0.0004*u", ""), name).value == 1


def test_the_toy_equation_loses_translation_through_its_last_term(row):
    found = row("u_t = -u*u_x - u_xx - u_xxxx + 1.0*x*u", "space_translation")
    assert found.value == 0
    assert found.note.endswith("through x*u")
