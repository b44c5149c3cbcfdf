import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def whatever_is_cached():
    """A brief search runs only if it is compiled, and no test may depend on which ran before it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fairverify._engines.probabilities._is_compiled", lambda record: True)
        yield
