"""The one reader of tables, for fields and equations alike."""


class TableError(ValueError):
    """Its message is a clause about the file, which the caller names."""
