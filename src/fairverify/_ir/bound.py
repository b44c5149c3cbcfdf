"""The result type: two rationals that hold the true value between them."""

import re
from dataclasses import dataclass

import gmpy2
from sympy import Rational


def ratio(numerator: int, denominator: int) -> Rational:
    """A reduced sympy rational, using GMP's gcd since numbers can have thousands of digits."""
    reduced = gmpy2.mpq(numerator, denominator)
    return Rational.from_coprime_ints(int(reduced.numerator), int(reduced.denominator))


def fraction_text(value: Rational) -> str:
    """`3/8`, or `1` for a whole number, free of Python's limit on the digits of `str(int)`."""
    return str(gmpy2.mpq(int(value.numerator), int(value.denominator)))


@dataclass(frozen=True, repr=False)
class Bound:
    """`lower <= true value <= upper`, as sympy rationals. They are equal for an exact answer."""

    lower: Rational
    upper: Rational

    @classmethod
    def exactly(cls, value: Rational) -> "Bound":
        return cls(value, value)

    @property
    def is_exact(self) -> bool:
        return self.lower is self.upper or bool(self.lower == self.upper)

    def to_dict(self) -> dict[str, str]:
        return {"lower": fraction_text(self.lower), "upper": fraction_text(self.upper)}

    def __repr__(self) -> str:
        return f"Bound({fraction_text(self.lower)}, {fraction_text(self.upper)})"


def parse_fraction(text: str) -> Rational:
    """The inverse of `fraction_text`. Anything else is a ValueError."""
    if not isinstance(text, str) or not re.fullmatch(r"-?\d+(/0*[1-9]\d*)?", text, re.ASCII):
        raise ValueError(f"{text!r} is not a fraction")
    numerator, _, denominator = text.partition("/")
    return ratio(gmpy2.mpz(numerator, 10), gmpy2.mpz(denominator or "1", 10))
