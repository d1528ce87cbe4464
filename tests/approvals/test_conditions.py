import pytest

from agentstate.approvals import conditions
from agentstate.core.refusals import Invalid

AT_MOST = {"amount": {"at_most": 50}}


@pytest.mark.parametrize("amount", [0, 50, 49.99, "50.00"])
def test_a_number_passes_in_any_plain_spelling(amount):
    assert conditions.are_met(AT_MOST, {"amount": amount})


@pytest.mark.parametrize(
    "amount",
    [
        50.01,
        "50.001",
        -5000,
        "1e1",
        "NaN",
        " 5",
        "5,000",
        "\u0665",
        True,
        None,
        [5],
        "[masked 0123456789ab]",
    ],
)
def test_what_is_too_much_or_cannot_be_checked_does_not_pass(amount):
    assert not conditions.are_met(AT_MOST, {"amount": amount})
    assert not conditions.are_met(AT_MOST, {"Amount": 5})


@pytest.mark.parametrize(
    ("value", "option", "passes"),
    [
        ("EUR", "EUR", True),
        ("eur", "EUR", False),
        ("1.10", "1.1", False),
        ("5.00", 5, True),
        (5, "5", True),
        (1, True, False),
        (True, 1, False),
        (True, "true", True),
        (["EUR"], "EUR", False),
    ],
)
def test_one_of(value, option, passes):
    assert conditions.are_met({"/a/0/b": {"one_of": [option]}}, {"a": [{"b": value}]}) == passes


@pytest.mark.parametrize(
    "when",
    [
        {"a": {}},
        {"a": 5},
        {"a": {"under": 5}},
        {"a": {"at_most": "many"}},
        {"a": {"at_most": True}},
        {"a": {"one_of": "EUR"}},
        {"a": {"one_of": []}},
        {"/~": {"at_most": 1}},
        {"": {"at_most": 1}},
    ],
)
def test_an_unclear_condition_is_refused(when):
    with pytest.raises(Invalid):
        conditions.check(when)
