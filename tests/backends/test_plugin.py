"""Backends from other packages: the guide's, installed with pip, and small faulty ones."""

import json
import os
import re
import shutil
import subprocess
import sys
import textwrap

import pytest
import yaml

from airflow_compass.spec import backends as registrations
from scripts.local_airflow import ROOT
from tests.docs.pages import DOCS, code_blocks, write_file
from tests.support.project import files_holding
from tests.support.servers import Response, error

GUIDE = DOCS / "guides/add-a-backend.md"
KEY = "acme-key-5d20be91"


@pytest.fixture(scope="module")
def installed_guide(tmp_path_factory):
    """A folder with the guide's files, and with its package installed in `site`."""
    folder = tmp_path_factory.mktemp("guide")
    for block in code_blocks(GUIDE):
        if block.title:
            write_file(block, folder)
    flags = ["--no-deps", "--no-build-isolation", "--no-index", "--no-cache-dir", "--disable-pip-version-check"]
    pip = [sys.executable, "-m", "pip", "install", *flags, "--target", "site", "./compass-acme"]
    subprocess.run(pip, cwd=folder, check=True)
    return folder


@pytest.fixture
def site(tmp_path_factory, monkeypatch):
    """An empty folder in which this process finds packages. What is loaded from it is forgotten after the test."""
    folder = tmp_path_factory.mktemp("site")
    monkeypatch.syspath_prepend(folder)
    registrations._installed_plugins.cache_clear()
    yield folder
    registrations._installed_plugins.cache_clear()
    for module in folder.glob("*.py"):
        sys.modules.pop(module.stem, None)


def run_in_new_process(folder, spec, python_path):
    """Run a spec with these folders on the path, and return the first row of its summary."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, python_path))}
    command = [sys.executable, "-m", "airflow_compass", "run", spec]
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    run = folder / re.search(r"^Results: (.+)$", result.stdout, re.M)[1]
    return json.loads((run / "summary/summary.json").read_text())["rows"][0]


def test_the_guides_constant_backend_scores_75_and_its_run_is_readable_without_it(installed_guide, project):
    guide = shutil.copytree(installed_guide, project.folder / "guide")
    assert run_in_new_process(guide, "constant.yaml", [guide / "site", ROOT])["score"] == 75
    [run] = guide.glob("outputs/default/*/summary")
    assert [sample["response"] for sample in project.samples(run=run.parent)] == ["yes"] * 4


def test_the_guides_built_in_backend_is_one_file_and_one_line(installed_guide, tmp_path):
    guide = shutil.copytree(installed_guide, tmp_path / "guide")
    package = shutil.copytree(ROOT / "airflow_compass", tmp_path / "clone/airflow_compass")
    source = (guide / "compass-acme/compass_constant.py").read_text()
    source = source.replace("BackendTraits(connection_type=None)", 'traits_of("constant")')
    (package / "backends/constant.py").write_text(f"from airflow_compass.spec.backends import traits_of\n{source}")
    [line] = [block.text for block in code_blocks(GUIDE) if block.heading == "Add a built-in backend"]
    registry = package / "spec/backends.py"
    registry.write_text(registry.read_text().replace("\nBUILT_IN_BACKENDS = {\n", f"\nBUILT_IN_BACKENDS = {{\n{line}"))
    assert run_in_new_process(guide, "constant.yaml", [package.parent])["score"] == 75


def acme_reply(text="yes", finish="stop"):
    return Response({"text": text, "finish": finish, "input_tokens": 12, "output_tokens": 1})


@pytest.fixture
def vendor_server(scripted):
    """Stands in for Acme's own service, so that no test leaves this machine."""
    return scripted(lambda call: acme_reply("no"))


@pytest.fixture
def run_acme(installed_guide, site, vendor_server, project, monkeypatch, short_waits):
    """A function that runs the guide's acme.yaml against a server. A key that is None is removed from the model."""
    shutil.copytree(installed_guide / "site", site, dirs_exist_ok=True)
    shutil.copy(installed_guide / "facts.jsonl", project.folder)
    monkeypatch.setenv("ACME_API_KEY", KEY)
    # Under this name, it is another host than the other servers on loopback.
    monkeypatch.setattr("compass_acme.AcmeBackend.VENDOR_URL", vendor_server.url.replace("127.0.0.1", "localhost"))
    spec = yaml.safe_load((installed_guide / "acme.yaml").read_text())

    def run(server, **keys):
        model = spec["models"][0] | {"base_url": server.url} | keys
        model = {key: value for key, value in model.items() if value is not None}
        return project.run(models=[model], datasets=spec["datasets"])

    return run


def test_the_guides_api_backend_sends_its_options_and_key_and_reports_tokens(run_acme, scripted, project):
    server = scripted(lambda call: acme_reply("<think>No?</think>yes"))
    assert run_acme(server, concurrency=1).row()["score"] == 75
    sample = project.samples()[0]
    assert (sample["reasoning"], sample["prompt_tokens"], sample["reply_tokens"]) == ("No?", 12, 1)
    [call] = [call for call in server.calls if call.body["messages"] == sample["prompt"]]
    assert (call.path, call.headers["authorization"]) == ("/v1/generate", f"Bearer {KEY}")
    assert (call.body["model"], call.body["effort"]) == ("large", "high")


def test_replies_are_reused_until_an_option_the_revision_or_the_version_changes(run_acme, scripted, monkeypatch):
    server = scripted(lambda call: acme_reply())

    def requests_of_a_run(**keys):
        server.calls.clear()
        assert run_acme(server, **keys).status == 0
        return len(server.calls)

    assert requests_of_a_run() == 4
    assert requests_of_a_run(options={"effort": "high", "timeout": 5}) == 0
    assert requests_of_a_run(options={"effort": "low"}) == 4
    assert requests_of_a_run(revision="2026-02") == 4
    monkeypatch.setattr("compass_acme.AcmeBackend.VERSION", 2)
    assert requests_of_a_run() == 4


@pytest.mark.parametrize(
    ("response", "attempts", "message"),
    [
        (error(503, f"Busy, {KEY}"), 2, "HTTP 503"),
        (error(400, f"Too long, {KEY}"), 1, "HTTP 400"),
        (acme_reply("ye", finish=f"crashed, {KEY}"), 2, "The reply was not finished"),
        (Response({}), 2, "could not be read"),
    ],
)
def test_the_guides_api_backend_inherits_retries_and_redaction(
    run_acme, scripted, project, response, attempts, message
):
    server = scripted(lambda call: response)
    result = run_acme(server, retries=1)
    assert (result.status, result.row()["score"], result.row()["failed"]) == (1, None, 4)
    assert len(server.calls) == 4 * attempts
    assert message in result.err
    assert KEY not in result.out + result.err
    assert not files_holding(KEY, project.folder)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"options": {"efort": "high"}}, "Did you mean 'effort'?"),
        ({"adapter": "org/lora"}, "the acme backend has no use for 'adapter'"),
        # The vendor's variable is set, but this server is not the vendor's.
        ({"api_key_env": None}, "no API key"),
    ],
)
def test_the_guides_api_backend_refuses_bad_settings_in_plan(run_acme, scripted, keys, message):
    server = scripted(lambda call: acme_reply())
    result = run_acme(server, **keys)
    assert (result.status, server.calls) == (2, [])
    assert message in result.err


def test_a_model_that_names_no_server_asks_the_vendor_with_the_vendors_variable(run_acme, vendor_server):
    assert run_acme(vendor_server, base_url=None, api_key_env=None).row()["score"] == 25
    assert vendor_server.calls[0].headers["authorization"] == f"Bearer {KEY}"


@pytest.mark.airflow
def test_a_plugin_gets_its_address_and_key_from_an_http_connection(run_acme, scripted, monkeypatch):
    server = scripted(lambda call: acme_reply())
    connection = {"conn_type": "http", "host": server.url, "password": "key-from-connection"}
    monkeypatch.setenv("AIRFLOW_CONN_ACME", json.dumps(connection))
    assert run_acme(server, conn_id="acme", base_url=None, api_key_env=None).row()["score"] == 75
    assert server.calls[0].headers["authorization"] == "Bearer key-from-connection"


@pytest.fixture
def add_plugin(site):
    """A function that lays a package out as pip would, with the class `Plugin` made of the lines in `body`."""

    def add(body, *, name="mine", package="my_plugin", base="Backend"):
        imports = "from airflow_compass.backends import Backend, BackendTraits\nfrom pathlib import Path"
        (site / f"{package}.py").write_text(f"{imports}\nclass Plugin({base}):\n{textwrap.indent(body, '    ')}")
        metadata = site / f"{package}-1.dist-info"
        metadata.mkdir()
        (metadata / "METADATA").write_text(f"Name: {package}\nVersion: 1\n")
        (metadata / "entry_points.txt").write_text(f"[airflow_compass.backends]\n{name} = {package}:Plugin\n")

    return add


def plugin_model(**keys):
    return {"name": "candidate", "backend": "mine", "model": "m", **keys}


ALWAYS_FOUR = """
def answer(self, planned, requests, meter=None):
    for request in requests:
        yield request, self.make_reply(request, "4")
"""
BROKEN_PLUGINS = [
    ("import no_such_module", "Backend", "my_plugin (my_plugin:Plugin) does not load: ModuleNotFoundError"),
    ("pass", "object", "my_plugin (my_plugin:Plugin) is not a backend class"),
    (ALWAYS_FOUR + "traits = {'remote': True}", "Backend", "whose traits are a BackendTraits"),
    ("traits = BackendTraits()", "object", "must be a subclass of airflow_compass.backends.Backend"),
    ("pass", "Backend", "my_plugin:Plugin of the backend 'mine' must define answer"),
    (ALWAYS_FOUR + "def __init__(self): pass", "Backend", "my_plugin:Plugin of the backend 'mine' does not start"),
]


@pytest.mark.parametrize(("body", "base", "message"), BROKEN_PLUGINS)
def test_a_broken_plugin_fails_in_plan_unless_its_model_is_optional(project, add_plugin, body, base, message):
    add_plugin(body, base=base)
    datasets = [project.sums(1)]
    result = project.run(models=[plugin_model()], datasets=datasets)
    assert result.status == 2
    assert message in result.err

    result = project.run(models=[plugin_model(optional=True), project.recorded(["4"], "sums")], datasets=datasets)
    assert (result.status, result.row(model="recorded")["score"]) == (0, 100)
    assert message in result.err


def test_a_broken_plugin_does_not_harm_another(project, add_plugin):
    add_plugin("import no_such_module", name="broken", package="other_plugin")
    add_plugin(ALWAYS_FOUR)
    assert project.run(models=[plugin_model()], datasets=[project.sums(2)]).row()["score"] == 50


@pytest.mark.parametrize(("fault", "message"), [("1 / 0", "ZeroDivisionError"), ("continue", "gave no reply")])
def test_a_request_that_a_plugin_crashes_on_or_drops_is_failed_and_not_scored(project, add_plugin, fault, message):
    add_plugin(f"""
def answer(self, planned, requests, meter=None):
    for number, request in enumerate(requests):
        if number == 1:
            {fault}
        yield request, self.make_reply(request, "4")
""")
    result = project.run(models=[plugin_model()], datasets=[project.sums(2)])
    assert (result.status, result.row()["score"], result.row()["failed"]) == (1, None, 1)
    assert message in result.err


def test_by_default_replies_are_reused_across_runs_only_under_one_revision_and_options(project, add_plugin):
    add_plugin("""
def answer(self, planned, requests, meter=None):
    for request in requests:
        yield request, self.make_reply(request, Path(self.spec.model).read_text())
""")

    def score(reply, **keys):
        model = plugin_model(model=str(project.write("reply.txt", reply)), **keys)
        return project.run(models=[model], datasets=[project.sums(1)]).row()["score"]

    assert score("4") == 100
    assert score("9") == 0
    assert score("4", revision="1") == 100
    assert score("9", revision="1") == 100
    assert score("9", revision="1", options={"beams": 2}) == 0
    assert score("9", revision="2") == 0


def test_the_guides_resolve_follows_the_content_of_a_file_beside_the_spec(project, add_plugin):
    [resolve] = [block.text for block in code_blocks(GUIDE) if block.heading == "The fingerprint"]
    add_plugin(f"traits = BackendTraits(model_is='path')\n{resolve}{ALWAYS_FOUR}")

    def fingerprint(content):
        project.write("weights.bin", content)
        return project.run(models=[plugin_model(model="weights.bin")], datasets=[project.sums(1)]).row()["fingerprint"]

    assert fingerprint("first") != fingerprint("the second")


def test_a_plugin_is_not_asked_for_likelihoods_that_it_does_not_declare(project, add_plugin):
    add_plugin(ALWAYS_FOUR)
    project.write("quiz.csv", "question,A,B,answer\nThe sky is,blue,green,A\n")
    result = project.run(models=[plugin_model()], datasets=[{"name": "quiz", "path": "quiz.csv", "method": "ppl"}])
    assert result.status == 2
    assert "the mine backend gives no likelihoods" in result.err


def test_a_misspelt_plugin_gets_a_suggestion(project, add_plugin):
    add_plugin(ALWAYS_FOUR, name="constant")
    result = project.run(models=[plugin_model(backend="constnat")], datasets=[project.sums(1)])
    assert result.status == 2
    assert "Did you mean 'constant'?" in result.err


def test_two_plugins_of_one_name_are_both_named(project, add_plugin):
    add_plugin(ALWAYS_FOUR)
    add_plugin(ALWAYS_FOUR, package="other_plugin")
    result = project.run(models=[plugin_model()], datasets=[project.sums(1)])
    assert result.status == 2
    assert re.search(r"registered by the package my_plugin .* and the package other_plugin", result.err)


def test_a_plugin_cannot_take_a_built_in_name(project, add_plugin):
    add_plugin(ALWAYS_FOUR, name="recorded", package="other_plugin")
    add_plugin(ALWAYS_FOUR)
    result = project.run(models=[project.recorded(["9"], "sums"), plugin_model()], datasets=[project.sums(1)])
    assert (result.row(model="recorded")["score"], result.row(model="candidate")["score"]) == (0, 100)
    assert "The backend 'recorded' of the package other_plugin" in result.err


@pytest.mark.usefixtures("site")
def test_a_built_in_backend_scans_no_entry_points(project, monkeypatch):
    monkeypatch.setattr("airflow_compass.entry_points.entry_points", lambda group: pytest.fail("They were scanned."))
    assert project.run(models=[project.recorded(["4"], "sums")], datasets=[project.sums(1)]).row()["score"] == 100
