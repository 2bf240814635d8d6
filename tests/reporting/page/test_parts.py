import xpdeval as xe
from xpdeval.reporting.page.reproduction import literal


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
