import random
from fractions import Fraction

import pytest

from trainstack.kube.quantity import UNIT, parse, spell


@pytest.mark.parametrize(
    ("text", "value"),
    [
        (8, 8), ("010", 10), ("+1", 1), ("-1.5", Fraction(-3, 2)), ("1.", 1), (".5", Fraction(1, 2)),
        ("500m", Fraction(1, 2)), ("100u", Fraction(1, 10**4)), ("100n", Fraction(1, 10**7)), ("1k", 1000),
        ("4G", 4 * 10**9), ("1.5Gi", 3 * 2**29), ("1Ei", 2**60), ("1E", 10**18), ("1E3", 1000), ("1e-3", Fraction(1, 1000)),
        ("9Ei", 2**63 - 1), ("0.1n", Fraction(1, 10**9)), ("9007199254740993", 2**53 + 1),
    ],
)  # fmt: skip
def test_reads_exactly(text, value):
    assert parse(text) == value * UNIT


@pytest.mark.parametrize(
    "text", ["", "1K", "1 Gi", "1_000", "NaN", "1e3Gi", "1Z", "1gi", "Gi", "1,5", "0x10", "1\n", "\u0663"]
)
def test_refuses_what_kubernetes_does(text):
    with pytest.raises(ValueError, match="quantity"):
        parse(text)


def test_says_what_was_meant():
    with pytest.raises(ValueError, match=r"write 1Gi .* or 1G "):
        parse("1GB")


def test_any_text_is_a_value_that_round_trips_or_a_refusal():
    rng, read = random.Random(1), 0
    for _ in range(20_000):
        text = "".join(rng.choices("0123456789" * 3 + ".+-eEKMGTPinumkB _", k=rng.randint(0, 7)))
        try:
            nanos = parse(text)
        except ValueError:
            continue
        read += 1
        assert parse(spell(nanos)) == nanos
    assert read > 3000
