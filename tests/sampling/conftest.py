import pytest

from fairverify._engines import probabilities


@pytest.fixture
def only_draws(monkeypatch):
    """Small models, whose true rates are known, are treated as those past any proof."""
    monkeypatch.setattr(probabilities, "CLOSES", 0)
    monkeypatch.setattr(probabilities, "has_prospect", lambda *_: False)
    monkeypatch.setattr(probabilities.Favoured, "terms", None)
