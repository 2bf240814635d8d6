"""The error raised for an equation that cannot be read, and the limits on its size."""

MAX_TEXT_BYTES = 200_000
MAX_NESTING = 100
MAX_TERMS = 5_000
MAX_EXPONENT = 64
MAX_ORDER = 12
MAX_TERM_LENGTH = 2_000


class EquationError(ValueError):
    """An equation cannot be read; the message names the cause, the place and the fix."""

    #: The word that has no value, if that is the cause, and whether a bracket follows it.
    unknown: tuple[str, bool] | None = None


def too_many_terms() -> EquationError:
    return EquationError(f"The expansion passes the limit of {MAX_TERMS:,} terms.")


def too_high() -> EquationError:
    return EquationError(f"This derivative's order passes the limit of {MAX_ORDER}.")


def too_deep() -> EquationError:
    return EquationError(f"The nesting passes the limit of {MAX_NESTING} levels.")
