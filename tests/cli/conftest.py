import pytest

from tests.cli.lab import Lab, answer
from tests.support.servers import Response


@pytest.fixture
def lab(project, scripted, monkeypatch):
    monkeypatch.chdir(project.folder)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("HOME", str(project.folder / "home"))
    monkeypatch.delenv("COMPASS_LARK_URL", raising=False)
    # Tiny models' replies would fail these checks, which then take most of a test's time.
    monkeypatch.setattr("airflow_compass.stages.summarize.review_replies", lambda *_: None)
    listing = Response({"data": [{"id": "fake"}, {"id": "off"}]})
    return Lab(project, scripted(answer, listing=listing), scripted(lambda _: Response({"code": 0})))
