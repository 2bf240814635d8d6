"""The modules that hold metrics, in the order of the catalogue. Importing one registers them."""

FAMILIES = (
    "errors",
    "residuals.errors",
    "residuals.segments",
    "residuals.criteria",
    "residuals.terms",
    "fourier",
    "horizon",
    "patterns.metrics",
    "shape",
    "physics.invariances",
    "physics.structure",
    "tradeoff",
    "convergence",
    "lyapunov",
    "cost",
    "long_run",
    "sensitivity",
    "structure.complexity",
    "structure.recovery",
    "structure.coefficients",
)
