import pytest

from loopwright.features.evals.logic import costs, estimates, gain, needs
from loopwright.features.evals.schema import results
from loopwright.features.evals.service import measuring


@pytest.fixture
def two_suffice(monkeypatch):
    """Two cases show a gain or a loss, but no saving. More would only narrow the intervals."""
    for module in (costs, estimates, gain, measuring, needs, results):
        monkeypatch.setattr(module, "FEWEST_CASES", 2)
    monkeypatch.setattr(gain, "t_quantile", lambda *_: 0.5)
