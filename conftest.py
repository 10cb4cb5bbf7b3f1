import pytest
import torch


@pytest.fixture(autouse=True)
def _seeded():
    """Here and not in `tests/`, so that the doctests are seeded too."""
    torch.manual_seed(0)
