"""A shop as a user would write it, a model that follows a row's script, and a way to run the two."""

import json
import textwrap

from airflow_compass.datasets import load_dataset
from airflow_compass.spec.loading import load_spec
from tests.support.tool_server import ScriptedCall, ToolServer

SHOP = '''
from airflow_compass import tool

class Shop:
    def __init__(self, row):
        self.row = row
        self.refunded = []

    @tool
    def refund(self, order_id: str) -> str:
        """Refund an order."""
        if order_id in self.refunded:
            raise ValueError(f"{order_id} is refunded already")
        self.refunded.append(order_id)
        return "Refunded."

    def score(self, messages):
        return self.refunded == self.row["expected"]
'''


def with_methods(methods, top=""):
    """The shop with more methods, and with code before the class."""
    return textwrap.dedent(top) + SHOP + "\n" + textwrap.indent(textwrap.dedent(methods), "    ")


def task(*steps, **cells):
    """A row whose question lists the calls that `follow_script` makes, each a name and its arguments."""
    return {"question": json.dumps(steps or ["Hello."]), "expected": [], **cells}


def refund(order_id):
    return ["refund", {"order_id": order_id}]


def follow_script(body):
    steps = json.loads(next(message["content"] for message in body["messages"] if message["role"] == "user"))
    done = sum(message["role"] == "assistant" for message in body["messages"])
    if done >= len(steps):
        return "Done."
    return steps[done] if isinstance(steps[done], str) else ScriptedCall(*steps[done])


class Shopping:
    """Runs rows in an environment against one scripted server."""

    def __init__(self, project, server: ToolServer):
        self.project, self.server = project, server

    def spec(self, rows, source=SHOP, spec=None, **keys):
        if source:
            self.project.write("shop.py", source)
            keys = {"environment": "shop.py:Shop", **keys}
        dataset = {"name": "orders", "path": self.project.jsonl("tasks.jsonl", rows).name, **keys}
        return {"models": [self.server.model()], "datasets": [dataset], **(spec or {})}

    def run(self, rows, source=SHOP, spec=None, **keys):
        return self.project.run(**self.spec(rows, source, spec, **keys))

    def load(self, rows, source=SHOP, **keys):
        spec = load_spec(self.spec(rows, source, **keys), folder=self.project.folder)
        return load_dataset(spec.datasets[0], seed=0)

    def samples(self):
        return sorted(self.project.samples(), key=lambda sample: sample["index"])

    def statuses(self):
        return [sample["status"] for sample in self.samples()]

    def results(self):
        """What the tools returned in the longest exchange."""
        body = max(self.server.bodies, key=lambda body: len(body["messages"]))
        return [message["content"] for message in body["messages"] if message["role"] == "tool"]
