"""The error for data that cannot be read or lined up."""


class FieldError(ValueError):
    """A field or its file cannot be used as it is; the message names the cause and the fix."""
