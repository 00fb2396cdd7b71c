import os
from pathlib import Path

import pytest

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
PYTHON = Path(os.environ.get("COMPASS_BFCL_PYTHON") or CACHE / "airflow-compass/bfcl/bin/python")


@pytest.fixture
def bfcl_python(monkeypatch):
    """The Python that .ci/setup/bfcl.sh makes."""
    if not PYTHON.exists():
        pytest.skip("needs bfcl-eval")
    monkeypatch.setenv("COMPASS_BFCL_PYTHON", str(PYTHON))
    return PYTHON
