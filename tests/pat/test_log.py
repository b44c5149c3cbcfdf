"""PAT's output in each form that it is known to take."""

from fractions import Fraction

import pytest

from fairverify._evidence.crosscheck import decoded, read_answers
from tests.support.data import shared


@pytest.mark.parametrize(
    ("mode", "tail", "least", "greatest"),
    [
        (" with prob", "Valid with Probability [0.458, 0.633];", "0.458", "0.633"),
        (" with prob", "Valid with Probability [0,633, 0,633];", "0.633", "0.633"),
        (" with prob", "Valid with Probability [0, 0,5];", "0", "0.5"),
        (" with prob", "Valid with Probability [1E-05, 1];", "0.00001", "1"),
        (" with prob", "NOT valid.", "0", "0"),
        (" with prob", "NOT VALID.", "0", "0"),
        (" with prob", "VALID.", "1", "1"),
        (" with pmin", "Valid with Min Probability 0,458;", "0.458", None),
        (" with pmin", "Valid with Min Probability 0;", "0", None),
        (" with pmin", "VALID.", "1", None),
        (" with pmax", "Valid with Max Probability 1;", None, "1"),
        (" with pmax", "NOT valid.", None, "0"),
        (" with pmax", "Valid with Min Probability 0.4;", None, None),
        (" with pmax", "VALID.", None, None),
        (" with pmin", "Valid with Min Probability 0.4", None, None),
        (" with prob", "Valid", None, None),
        (" with prob", "Valid with Probability [NaN, NaN];", None, None),
        (" with prob", "NEITHER PROVED NOR DISPROVED.", None, None),
        ("", "VALID.", None, None),
    ],
)
def test_each_form(mode, tail, least, greatest):
    (answer,) = read_answers(f"The Assertion (T() reaches goal{mode}) is {tail}\r\n")
    assert answer.claim == "T() reaches goal"
    assert (answer.least, answer.greatest) == tuple(v and Fraction(v) for v in (least, greatest))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_byte_order_marks(encoding):
    content = "The Assertion (T() reaches goal with prob) is VALID.".encode(encoding)
    assert [answer.least for answer in read_answers(decoded(content))] == [1]


@pytest.mark.parametrize(
    ("name", "first"),
    [
        ("console_351_mono_mixed_eol", ("0.02849", "0.06565")),
        ("console_351_windows_lf", ("0.18016", "0.47507")),
        ("console_360_lf", ("0.44247", "0.44247")),
        ("console_crlf_directory_mode", ("0.65596", "0.77518")),
        ("console_crlf_nonprobabilistic", None),
        ("console_crlf_not_valid", ("0", "0")),
        ("console_crlf_valid", ("0", "0.5335")),
        ("console_reaches_lf", ("0.72732", "0.72732")),
        ("gui_paste", ("0.22378", "0.47378")),
    ],
)
def test_published_logs(name, first):
    content = shared(f"pat-logs/{name}.txt").read_bytes()
    answers = read_answers(decoded(content))
    assert len(answers) == content.count(b"Verification Result")
    values = [(each.least, each.greatest) for each in answers if each.least is not None]
    assert len(values) == content.count(b"with prob) is")
    assert values[:1] == ([tuple(map(Fraction, first))] if first else [])
