"""Fixtures of the training tests."""

import pytest

from tests.runs import (
    SMALL,
)


@pytest.fixture
def command(photos):
    return [*SMALL, f"data.root={photos}", "output=run"]
