"""The referee for PCSP# must itself refuse what PAT refuses or gets wrong."""

from fractions import Fraction

import pytest

from tests.support.pcsp import Refused, evaluate

MODEL = """var label = -1;
var d = 0;
T() = (A(); B());
A() = pcase { 1 : up{d = d + 3;} -> Skip  3 : Skip  0 : Stop };  // a comment
B() = if (d > 0) { Yes() } else { pcase { 1 : Yes() <> No()  2 : No() } };
Yes() = pos{label = 1;} -> Stop;
No() = neg{label = 0;} -> Stop;
#define goal label == 1;
#assert T() reaches goal with prob;
"""


def test_a_sum_on_paper():
    assert evaluate(MODEL) == {"T() reaches goal with prob": (Fraction(1, 4), Fraction(1, 2))}


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("Skip  3", "Skip; 3", "';' is not"),
        ("3 : Skip", "0.75 : Skip", "cannot read"),
        ("3 : Skip", "2147483647 : Skip", "weights sum"),
        ("var d = 0", "var d = 2147483645", "wraps"),
        ("d = d + 3", "d += 3", "expected '='"),
        ("var d = 0", "var d = 0, e = 0", "cannot read"),
        ("reaches goal", "reaches label==1", "used twice"),
        ("#define goal label == 1;", "", "not a #define"),
        ("3 : Skip", "3 : Stop", "never runs"),
        ("B());", "B);", "expected '\\('"),
        ("prob;", "prob; #assert T() reaches goal with prob;", "repeated"),
        (" with prob", "", "expected 'with'"),
        ("up{", "d{", "used twice"),
        ("up{", "goal{", "used twice"),
        ("up{", "alpha{", "cannot name"),
        ("up{", "é{", "cannot read"),
        ("a comment", "a\rcomment", "expected"),
        ("2 : No()", "2 : B()", "cycle"),
        ("2 : No()", "2 : Other()", "undefined"),
        ("(A(); B())", "(" + "Skip; " * 3000 + "B())", "too deeply"),
    ],
    ids=lambda text: ascii(text[:20]),
)
def test_refusals(old, new, reason):
    with pytest.raises(Refused, match=reason):
        evaluate(MODEL.replace(old, new))
