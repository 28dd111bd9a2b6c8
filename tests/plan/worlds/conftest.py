import pytest

from fastq.plan.worlds import storing


@pytest.fixture
def never_stored(monkeypatch):
    """Small worlds take the way of those that are too large for memory."""
    monkeypatch.setattr(storing, "FEW_PAIRS", 0)
    monkeypatch.setattr(storing, "MEMORY_SHARE", 0)
