import pytest

from tests.cli.lab import Lab, add_numbers
from tests.support.servers import Response


@pytest.fixture
def lab(project, scripted, capsys, monkeypatch):
    """A `Lab` as the current folder, on a machine without GPUs."""
    monkeypatch.chdir(project.folder)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("HOME", str(project.folder / "home"))
    monkeypatch.delenv("COMPASS_LARK_URL", raising=False)
    # Tiny models' replies would fail the quality checks, which then take most of a test's time.
    monkeypatch.setattr("airflow_compass.stages.summarize.review_replies", lambda *_: None)
    model_server = scripted(add_numbers, listing=Response({"data": [{"id": "fake"}, {"id": "off"}]}))
    lark_server = scripted(lambda _: Response({"code": 0}))
    return Lab(project, capsys, model_server=model_server, lark_server=lark_server)
