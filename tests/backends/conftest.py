from functools import partial

import pytest

from tests.support.tool_vendors import start_tool_vendor
from tests.support.vendors import KEY, KEY_VARIABLE, start_vendor


@pytest.fixture
def vendor(scripted, monkeypatch):
    """`start_vendor`, with the key in the environment."""
    monkeypatch.setenv(KEY_VARIABLE, KEY)
    return partial(start_vendor, scripted)


@pytest.fixture
def tool_vendor(scripted, monkeypatch):
    """`start_tool_vendor`, with the key in the environment."""
    monkeypatch.setenv(KEY_VARIABLE, KEY)
    return partial(start_tool_vendor, scripted)
