import html
import re

import pytest

import xpdeval as xe
from xpdeval.reporting.page.mathml import mathml_terms
from xpdeval.reporting.page.reproduction import literal


@pytest.mark.parametrize(
    ("text", "read"),
    [
        ("u_t = -u*u_x - 2.5e-7*u_xx", "ut=−uux−2.5×10−7uxx"),
        ("u_t = -1j*abs(u)^2*u", "ut=−iu|u|2"),
        ("u_t = (1-2j)*u_xx", "ut=(1−2i)uxx"),
        ("phi_tt = sin(2*x)/(1 + phi)", "φtt=frac sin(2x)φ+1"),
        ("u_t = -riesz(u, 1.5)", "ut=−riesz(u,1.5)"),
        ("u_t = 0.123456789*conj(u)*u_xy - 1 + 2j", "ut=−(1−2i)+0.12346uxyconj(u)"),
        ("`<b>&`_t = `<b>&`_x", "<b>&t=<b>&x"),
        ("u_t = 0; v_t = -1", "ut=0vt=−1"),
    ],
)
def test_maths_reads_as_the_equation(text, read):
    terms = [term for law in xe.Equation(text).laws for term in mathml_terms(law)]
    shown = "".join(terms).replace("<mfrac>", "frac ").replace("&ImaginaryI;", "i")
    assert html.unescape(re.sub("<[^>]*>", "", shown)) == read


def test_options_are_written_as_python_that_gives_them_back():
    options = {
        "bc": {"x": (xe.Dirichlet("sin(t)"), xe.Robin(1, 2, 0.5))},
        "solver": xe.Solver(scheme="etd1", dt=0.05),
        "train": {"t": slice(0, 5)},
        "by": ("t",),
    }
    assert eval(literal(options), {"xe": xe}) == options


def test_a_key_is_never_written():
    judge = xe.metric("llm_equivalent", model="m", api_key="SECRET", endpoint="SECRET")
    assert literal([judge]) == "[xe.metric('llm_equivalent', model='m', api_key=..., endpoint=...)]"
