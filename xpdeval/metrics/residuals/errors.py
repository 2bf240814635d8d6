"""The residual relative to the time derivative, point by point and in weak form."""

from __future__ import annotations

from xpdeval.study.ratios import share
from xpdeval.study.registry import register_metric
from xpdeval.study.residuals.residual import Residuals, StrongResiduals, WeakResiduals
from xpdeval.study.result import Result, Undefined


@register_metric(question="Q1", also=("Q2",), better="lower", suites=("paper",))
def residual_nmse(fit: StrongResiduals) -> Result:
    r"""Squared residual at the data's points, relative to the time derivative.

    .. math:: \sum (u_t - \hat N[u])^2 / \sum u_t^2

    0 is perfect, and ``u_t = 0`` scores 1. Equation (21) of Mathevon et al. Derivatives come from
    the data: spectral on periodic axes, and of high order at walls and in time. Under
    ``protocol="paper"``, u_t is the true equation's right-hand side instead.

    Differencing magnifies noise, and at 1% noise this can prefer a wrong equation. The row is
    `unresolved` when noise or differencing error makes up over a third of the residual and over
    1e-4 of the time derivative; use `weak_residual` then.
    """
    return _relative(fit)


@register_metric(question="Q2", also=("Q1",), better="lower", suites=("default", "physics"))
def weak_residual(fit: WeakResiduals, *, width: float = 1.0) -> Result:
    r"""Squared residual against smooth test functions, which noise barely reaches.

    .. math:: \sum_j \langle\phi_j, u_t - \hat N[u]\rangle^2 / \sum_j \langle\phi_j, u_t\rangle^2

    0 is perfect, and ``u_t = 0`` scores 1. The test functions are overlapping polynomial bumps, as
    in Messenger and Bortz's WSINDy, sized from the data's spectrum; `width` scales them.
    Derivatives move onto them wherever a term allows. Those that cannot, as in ``u_x^2``, come from
    a smoothed field, and the mean that noise adds to a nonlinear term is removed.

    Read it beside `expected`, the floor that noise and sampling set. It says little about scales
    much finer than the bumps, or about the walls. The floor is for the noise measured in the data.
    """
    return _relative(fit)


def _relative(fit: Residuals) -> Result:
    energy = fit.total("energy")
    if not energy.any() or all(map(fit.stands_still, fit.laws)):
        raise Undefined("the data does not change in time, so there is nothing to normalise by")
    value, spread, floor = (share(fit.total(n), energy) for n in ("squared", "spread", "floor"))
    return fit.result(value, spread, floor)
