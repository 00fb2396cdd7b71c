"""The example DAGs in dags/, run with `airflow dags test` as `make demo` does."""

import json
import re
import subprocess
import sys

import pytest

from scripts.local_airflow import ROOT, LocalAirflow, demo
from tests.support.servers import completion
from tests.support.tool_server import ToolServer, call, results

pytestmark = [pytest.mark.slow, pytest.mark.airflow]


@pytest.fixture(scope="module")
def airflow(tmp_path_factory, smollm2):
    airflow = LocalAirflow(tmp_path_factory.mktemp("airflow"))
    airflow.migrate()
    return airflow


def run_dag(airflow, dag_id):
    """Run a DAG to its end, and return the summary of its evaluation."""
    assert airflow.command("dags", "test", dag_id, log=dag_id) == 0, airflow.log(dag_id).read_text()[-5000:]
    latest_run = max((airflow.home / "compass").glob("2*"))
    return json.loads((latest_run / "summary/summary.json").read_text())


def test_each_example_has_a_test():
    tests = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    assert all(f"def test_{path.stem}(" in tests for path in (ROOT / "dags").glob("*.py"))


def test_compass_demo(airflow, capfd):
    assert demo(airflow) == 0
    printed = capfd.readouterr().out
    assert all(part in printed for part in ("95% interval", "smollm2 (chat)", "Gate: pass", f"Results: {airflow.home}"))


def test_compass_after_training(airflow):
    candidate, base = run_dag(airflow, "compass_after_training")["rows"]
    promoted = json.loads((airflow.home / "models/promoted.json").read_text())
    assert promoted["fingerprint"] == candidate["fingerprint"] != base["fingerprint"]
    assert promoted["scores"] == {"facts": candidate["score"]}


def test_compass_by_hand(airflow):
    summary = run_dag(airflow, "compass_by_hand")
    assert (summary["complete"], summary["rows"][0]["samples"]) == (True, 8)


def test_compass_with_a_judge(airflow, scripted):
    judge = scripted(lambda call: completion("Verdict: A" if "<reply_A-" in str(call.body) else "Grade: A"))
    connection = json.dumps({"conn_type": "compass_openai", "host": judge.url})
    assert airflow.command("connections", "add", "judge", "--conn-json", connection, log="connection") == 0
    summary = run_dag(airflow, "compass_with_a_judge")
    scores = {(row["model"], row["dataset"], row["metric"]): row["score"] for row in summary["rows"]}
    assert (scores["brief", "sums", "accuracy"], scores["brief", "advice", "win_rate"]) == (100, 50)
    assert scores["brief", "advice", "first_answer_wins"] == 100
    assert sum(cascade["llm_evaluated"] + cascade["judge_calls_saved"] for cascade in summary["cascades"]) == 4


def test_parsing_imports_nothing_heavy_reads_no_spec_and_opens_no_connection(airflow):
    script = """
import glob, runpy, sys
import airflow.sdk

opened = []
def record(event, arguments):
    if event in ("open", "socket.connect"):
        opened.append(str(arguments[0]))
sys.addaudithook(record)

for path in glob.glob(sys.argv[1] + "/*.py"):
    runpy.run_path(path)
heavy = ("torch", "transformers", "openai", "kubernetes", "great_expectations", "pandas", "scipy", "alembic")
heavy += ("airflow_compass.stages", "airflow_compass.leaderboard")
heavy_imports = [name for name in heavy if name in sys.modules]
specs_and_sockets = [target for target in opened if "evals/" in target or "<socket" in target]
print(heavy_imports, specs_and_sockets)
"""
    printed = subprocess.check_output([sys.executable, "-c", script, ROOT / "dags"], env=airflow.environment, text=True)
    assert printed.splitlines()[-1] == "[] []"


def play_support(body):
    """Play the user, or an agent that keeps to the policy. Production forgets the 30 days."""
    text = " ".join(message["content"] or "" for message in body["messages"])
    order_id = re.search(r"\b[A-F]\d\d\b", text)[0]
    if body["model"] == "simulator":
        return "[END]" if len(body["messages"]) > 2 else f"I need help with order {order_id}."
    if not results(body):
        return call("look_up", order_id=order_id)
    order = json.loads(results(body)[0])
    if len(results(body)) == 1 and order["status"] == "not shipped":
        return call("cancel", order_id=order_id)
    is_in_time = order.get("days_ago", 0) <= 30 or body["model"] == "support-agent"
    if len(results(body)) == 1 and order["status"] == "delivered" and is_in_time:
        return call("refund", order_id=order_id)
    return "That is all that I can do."


def test_compass_support_agent(airflow):
    with ToolServer(play_support) as server:
        connection = json.dumps({"conn_type": "compass_openai", "host": server.url})
        assert airflow.command("connections", "add", "llm_gateway", "--conn-json", connection, log="connection") == 0
        summary = run_dag(airflow, "compass_support_agent")
    steady = {row["model"]: row["score"] for row in summary["rows"] if row["metric"] == "pass^4"}
    assert steady == {"candidate": 100, "production": pytest.approx(100 * 5 / 6)}
    assert "Promoting" in airflow.log("compass_support_agent").read_text()
