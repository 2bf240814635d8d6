import pytest

from xpdeval.equation import Equation, Jet, Sum, parse_sum
from xpdeval.numerics.system import Unsolvable, first_order_system


def system_of(text):
    return first_order_system(Equation(text).laws)


def test_a_second_order_law_gains_its_rate_as_a_variable():
    system = system_of("u_tt = u_xx + 0.5*u_xt")
    assert (system.variables, system.fields) == (("u", "u_t"), ("u",))
    assert system.rates[0] == Sum.of(Jet("u_t"))
    assert system.rates[1] == parse_sum("u_xx") + 0.5 * Sum.of(Jet("u_t", (("x", 1),)))


def test_mixed_terms_become_a_mass():
    system = system_of("u_t = 2*u_xxt - u*u_x")
    assert system.masses == (parse_sum("u - 2*u_xx"),)
    assert system.rates == (parse_sum("-u*u_x"),)


def test_a_rate_with_a_varying_coefficient_is_divided_out():
    assert system_of("u_t = u_xx - u^2*u_t").rates == (parse_sum("u_xx/(1 + u^2)"),)


def test_another_fields_rate_is_replaced_by_its_law():
    system = system_of("u_t = v_xt; v_t = u^2")
    assert system.rates[0] == parse_sum("2*u*u_x")


@pytest.mark.parametrize("text", ["u_t = u*u_xxt + u", "u_t = v_t + u; v_t = u_t + v_x"])
def test_what_cannot_be_solved_for_its_rate_is_refused(text):
    with pytest.raises(Unsolvable, match="cannot be solved"):
        system_of(text)
