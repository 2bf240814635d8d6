"""Metrics of symmetry, from the equation alone."""

from __future__ import annotations

from collections.abc import Mapping

from xpdeval.equation.terms import TIME
from xpdeval.metrics.physics.scope import BOTH_SUITES, judged, model_of
from xpdeval.metrics.physics.symbolic import dimensional_analysis as weights
from xpdeval.metrics.physics.symbolic import symmetries as checks
from xpdeval.metrics.physics.symbolic.prolongation import Transformation
from xpdeval.metrics.physics.symbolic.real_model import Model
from xpdeval.study.case import Case
from xpdeval.study.registry import register_metric
from xpdeval.study.result import Missing, Result

_main = register_metric(
    question="Q2", better="neither", suites=BOTH_SUITES, per_field=False, needs=("equation",)
)
_further = register_metric(
    question="Q2", better="neither", suites=("physics",), per_field=False, needs=("equation",)
)


def _chosen(model: Model, dim: str | None) -> list[str]:
    if dim is not None and dim not in model.dims:
        raise ValueError(f"dim={dim!r} is not one of the space dims: {', '.join(model.dims)}.")
    return [dim or model.dims[0]]


@_main
def space_translation(case: Case) -> Result:
    r"""Whether the law is the same everywhere.

    .. math:: u(x, t) \mapsto u(x - a, t)

    1 if every shift maps solutions to solutions; 0, naming the terms that hold a coordinate. A
    given field is shifted along. Section 4.4 of the paper.
    """
    return judged(case, lambda model: checks.translation(model, model.dims))


@_main
def time_translation(case: Case) -> Result:
    r"""Whether the law is the same at all times.

    .. math:: u(x, t) \mapsto u(x, t - a)

    1 or 0. The memory of a fractional time derivative starts at the shifted start.
    """
    return judged(case, lambda model: checks.translation(model, [TIME]))


@_main
def reflection(case: Case, *, dim: str | None = None) -> Result:
    r"""Whether the law is the same in a mirror.

    .. math:: u(x, t) \mapsto u(-x, t)

    1 or 0, for the first space dim unless `dim` names another. No field changes sign, so a
    velocity fails; in a system the note then says which fields would have to.
    """
    return judged(case, lambda model: checks.flip(model, _chosen(model, dim), fields=False))


@_main
def odd_reflection(case: Case, *, dim: str | None = None) -> Result:
    r"""Whether the law is the same in a mirror that also reverses the field, as for a velocity.

    .. math:: u(x, t) \mapsto -u(-x, t)

    1 or 0, for the first space dim unless `dim` names another. All fields change sign.
    """
    return judged(case, lambda model: checks.flip(model, _chosen(model, dim), fields=True))


@_main
def sign_flip(case: Case) -> Result:
    r"""Whether the law treats crests and troughs alike.

    .. math:: u \mapsto -u

    1 or 0. All fields change sign together.
    """
    return judged(case, lambda model: checks.flip(model, (), fields=True))


@_main
def galilean(case: Case) -> Result:
    r"""Whether raising the field is the same as watching from a moving frame.

    .. math:: u(x, t) \mapsto u(x - s c t, t) + c

    1 with the speed s in the note, which must not be zero; else 0. In a system any fields may be
    the ones raised, and a complex field may turn its phase, as in Schrödinger's equation. With a
    velocity vector, every direction must hold; otherwise one is enough.
    """
    return judged(case, checks.galilean)


@_main
def rotation(case: Case) -> Result:
    r"""Whether the law has no preferred direction.

    .. math:: u(\mathbf x, t) \mapsto u(R^{-1} \mathbf x, t)

    1 or 0 for every angle; undefined in one dim. Fields that must turn as a vector are found, and
    named in the note.
    """
    return judged(case, checks.rotation)


@_further
def scaling(case: Case) -> Result:
    r"""Whether the law has no length or time of its own.

    .. math:: x \to \lambda^a x, \quad t \to \lambda^b t, \quad u \to \lambda^c u

    1 with the exponents, or 0. Scaling only the fields, as any linear law allows, does not count.
    """
    return judged(case, weights.scaling)


@_further
def time_reversal(case: Case) -> Result:
    r"""Whether a film of a solution, run backward, shows a solution.

    .. math:: u(x, t) \mapsto u(\pm x, -t)

    1 or 0. A complex field may be conjugated, and in a system some fields, not all, may change
    sign as velocities do.
    """
    return judged(case, checks.reversal)


@register_metric(question="Q2", better="neither", per_field=False, needs=("equation",))
def symmetry(case: Case, *, transformation: str | Mapping[str, str] | None = None) -> Result:
    r"""Whether a transformation of your own maps solutions to solutions.

    .. math:: (t, x, u) \mapsto (T(t, x), X(t, x), U(t, x, u))

    1 or 0. Give the new values in terms of the old, as in ``"x -> 2*x, t -> 4*t, u -> u/2"``.
    The new coordinates must be linear in the old ones; the new fields may be any expressions.
    """
    if transformation is None:
        raise Missing('needs one: pass metric("symmetry", transformation="x -> -x, u -> -u")')
    read = Transformation.read(transformation, model_of(case))
    return judged(case, lambda model: checks.invariance(model, read))
