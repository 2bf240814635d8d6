import pytest
from scipy.integrate import BDF, RK45, Radau

from tests.solvers.manufactured import PI, errors, line
from xpdeval.solvers.finite_difference import integrators
from xpdeval.solvers.settings import Solver

CHANGED = "SciPy's {} has changed inside: see numerics/walled/integrators.py"


@pytest.mark.parametrize("method", [Radau, BDF])
def test_scipy_still_takes_our_linear_solves(method):
    assert integrators.takes_our_solves(method), CHANGED.format(method.__name__)


@pytest.mark.parametrize("method", [RK45, Radau, BDF])
def test_scipy_still_reads_options_between_steps(method):
    def steps(**options):
        solver, count = method(lambda t, y: -y, 0, [1.0], 5, rtol=1e-12, atol=1e-3), 0
        assert {"h_abs", *options} <= set(vars(solver)), CHANGED.format(method.__name__)
        integrators.retune(solver, **options)
        while solver.status == "running":
            solver.step()
            count += 1
        return count

    assert min(steps(atol=1e-8), steps(max_step=0.05)) > 2 * steps(), CHANGED.format(method)


def test_an_integrator_that_has_changed_is_found_out():
    class Changed(Radau):
        def _step_impl(self):
            return self.J.shape

    assert not integrators.takes_our_solves(Changed)


@pytest.mark.parametrize(
    ("text", "solution", "dims"),
    [
        ("u_t = 200*u_xx + 199*u", "exp(-t)*sin(x)", "x"),
        ("u_t = 200*u_xx + 199*u + 1e-4*u_xxt", "exp(-t/1.0001)*sin(x)", "x"),
        ("u_t = 200*u_xx + 200*u_yy + 399*u", "exp(-t)*sin(x)*sin(y)", "xy"),
    ],
)
def test_without_our_solves_the_answer_is_the_same(monkeypatch, text, solution, dims):
    monkeypatch.setattr(integrators, "takes_our_solves", lambda method: False)
    monkeypatch.setattr(integrators, "_with_our_solves", None)
    axes, solver = [line(0, PI, 25, dim) for dim in dims], Solver(rtol=1e-4, refine=1)
    assert errors(text, solution, axes, "dirichlet", solver=solver)[0] < solver.rtol
