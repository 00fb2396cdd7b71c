"""A running Airflow, used through its REST API as the UI uses it."""

import uuid

import httpx

from scripts.local_airflow import USER
from tests.support.project import wait_until


class AirflowApi:
    """A client of the REST API, logged in as the admin."""

    def __init__(self, airflow):
        self.airflow = airflow
        token = httpx.post(
            f"{airflow.url}/auth/token", json={"username": USER, "password": airflow.password}, timeout=60
        )
        headers = {"Authorization": f"Bearer {token.json()['access_token']}"}
        self.client = httpx.Client(base_url=f"{airflow.url}/api/v2", headers=headers, timeout=60)

    def call(self, method, path, **body):
        response = self.client.request(method, path, json=body or None)
        assert response.is_success, response.text
        return response.json() if response.content else None

    def connected(self, server, key, **keys):
        """Create a Connection to a server, and return the spec of a model that uses it."""
        conn_id = f"gateway_{uuid.uuid4().hex[:8]}"
        self.call(
            "POST", "/connections", connection_id=conn_id, conn_type="compass_openai", host=server.url, password=key
        )
        return {"name": "api", "backend": "openai", "model": "fake", "conn_id": conn_id, "revision": "1", **keys}

    def start(self, dag_id, **conf):
        wait_until(lambda: self.client.get(f"/dags/{dag_id}").is_success, pause=0.5)
        run = self.call("POST", f"/dags/{dag_id}/dagRuns", logical_date=None, conf=conf)
        return DagRun(self, dag_id, run["dag_run_id"])


class DagRun:
    """One run of a DAG. A task's key is its id without its group, or for a mapped task that id and its label."""

    def __init__(self, api, dag_id, run_id):
        self._api, self._dag_id, self._run_id = api, dag_id, run_id
        self._path = f"/dags/{dag_id}/dagRuns/{run_id}"
        self.logs = api.airflow.home / f"logs/dag_id={dag_id}/run_id={run_id}"

    def wait(self):
        """Wait for the run to end, and return its state."""

        def final_state():
            state = self._api.call("GET", self._path)["state"]
            return state if state in ("success", "failed") else None

        return wait_until(final_state, seconds=900, pause=1)

    def tasks(self):
        """Return the task instances by key. A mapped task that never ran has its index in place of a label."""
        tasks = {}
        for task in self._api.call("GET", f"{self._path}/taskInstances?limit=100")["task_instances"]:
            name = task["task_id"].rpartition(".")[2]
            key = (name, task["rendered_map_index"]) if task["map_index"] >= 0 else name
            tasks[key] = task
        return tasks

    def states(self):
        return {key: task["state"] for key, task in self.tasks().items()}

    def clear(self, *keys):
        """Clear these tasks and all that follow them."""
        tasks = [self.tasks()[key] for key in keys]
        ids = [[task["task_id"], task["map_index"]] if task["map_index"] >= 0 else task["task_id"] for task in tasks]
        settings = {"include_downstream": True, "only_failed": False, "dry_run": False}
        self._api.call(
            "POST", f"/dags/{self._dag_id}/clearTaskInstances", dag_run_id=self._run_id, task_ids=ids, **settings
        )

    def xcom(self, key):
        task = self.tasks()[key]
        path = f"{self._path}/taskInstances/{task['task_id']}/xcomEntries/return_value?map_index={task['map_index']}"
        return self._api.call("GET", path)["value"]

    def log(self, key):
        task = self.tasks()[key]
        path = f"{self._path}/taskInstances/{task['task_id']}/logs/{task['try_number']}?map_index={task['map_index']}"
        return str(self._api.call("GET", path)["content"])
