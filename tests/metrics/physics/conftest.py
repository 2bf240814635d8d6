import pytest

import xpdeval as xe


@pytest.fixture(scope="session")
def row():
    """The one row of a metric on an equation; for a system, the pooled one."""

    def find(equation, name, data=None, options=None, **params):
        table = xe.evaluate(equation, data, metrics=xe.metric(name, **params), **(options or {}))
        return (
            table.iloc[-1]
            if table.variable.nunique() == 1
            else table[table.variable == "all"].iloc[0]
        )

    return find
