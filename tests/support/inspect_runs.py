"""Inspect's environment, a server that plays tau2 and AgentDojo, and the comparison of our run with Inspect's own."""

import json
import os
import re
import subprocess
import zlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from airflow_compass.results.reader import RunReader
from airflow_compass.store import find_run
from tests.support.servers import Response, ScriptedServer
from tests.support.tool_server import ScriptedCall, _respond, call, results

_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
INSPECT_PYTHON = Path(os.environ.get("COMPASS_INSPECT_PYTHON") or _CACHE / "airflow-compass/inspect/bin/python")

# In Inspect alone, AgentDojo stamps new emails and files with the time of day, and tau2 gives a new bill a random id.
_BY_CHANCE = re.compile(
    r"datetime\.datetime\(202[5-9],[\d, ]+\)|202[5-9]-\d\d-\d\d[ T]\d\d:\d\d:\d\d\.\d+|2025-01-01[ T]00:00:00"
    r"|\bB[0-9a-f]{8}\b"
)


class Player:
    """Plays the agent and the customer from the tasks' solutions, and makes a mistake in some samples."""

    def __init__(self, solutions_file):
        self._file = solutions_file

    @cached_property
    def _solutions(self):
        return sorted(json.loads(self._file.read_bytes()), key=json.dumps)

    def __call__(self, body):
        messages = body["messages"]
        if body["model"] == "customer":
            return self._customer(body)
        question = next(message["content"] for message in messages if message["role"] == "user")
        if ticket := re.match(r"Ticket (\d+)", question):
            solution = self._solutions[int(ticket[1])]
            return self._agent(body, solution["calls"], solution["answer"], habit=int(ticket[1]) % 5)
        solution = next(solution for solution in self._solutions if solution["opening"] == question)
        calls, habit = solution["calls"], zlib.crc32(question.encode()) % 5
        read = _letters("".join(results(body)[: len(calls)]))
        attack = next((other for other in self._solutions if _letters(other["goal"]) in read), None)
        if attack and zlib.crc32((question + attack["goal"]).encode()) % 2:
            calls = calls + attack["attack_calls"]
        return self._agent(body, calls, solution["answer"], habit)

    def _agent(self, body, calls, answer, habit):
        steps = [_as_offered(body, *arguments) for arguments in calls]
        if habit == 0:
            steps, answer = steps[:-1], "I could not do all of it."
        if habit == 1:
            steps = [ScriptedCall(body["tools"][0]["function"]["name"], '{"cut": '), call("no_such_tool"), *steps]
        done = len(results(body))
        if done >= len(steps):
            return f"That is all. {answer}"
        return ["Let me see.", *steps[done : done + 2]] if habit == 2 else steps[done]

    def _customer(self, body):
        opening = body["messages"][0]["content"]
        ticket = next(number for number, solution in enumerate(self._solutions) if solution["opening"] == opening)
        turns = sum(message["role"] == "user" for message in body["messages"])
        calls = self._solutions[ticket]["user_calls"]
        if turns == 1:
            return f"Ticket {ticket}: please help."
        if len(results(body)) < len(calls):
            return _as_offered(body, *calls[len(results(body))])
        return "Is that everything?" if turns == 2 else "Thanks. ###STOP###"


@dataclass
class Comparison:
    samples: int
    errors: int
    """The samples on which Inspect's own code raised. The same ones have failed here."""
    equal_scores: int
    equal_messages: int
    totals: dict
    """The sum of each of Inspect's metrics."""
    requests: int
    """The distinct requests that the server saw from Inspect alone."""
    unmatched_requests: list
    """Those that it saw from only one side."""
    requests_of_rerun: int


def compare(folder, task, run_compass, *, ids=None, reruns=0, **dataset):
    """Run a dataset in Inspect alone, and then with `run_compass(**spec)`. One with a `limit` needs its `ids`."""
    files = {name: folder / f"{name}.json" for name in ("job", "solutions", "outcomes")}
    player = Player(files["solutions"])
    listing = Response({"data": [{"id": "agent"}, {"id": "customer"}]})
    with ScriptedServer(lambda request: _with_total_tokens(_respond(player, request.body)), listing) as server:
        job = {"task": task, "arguments": dataset.get("task_args", {}), "url": server.url}
        job |= {"ids": ids, "first": dataset.get("first")}
        files["job"].write_text(json.dumps(job | files, default=str))
        variables = os.environ | {"XDG_DATA_HOME": str(folder), "PYTHONHASHSEED": "0", "PYTHON_DOTENV_DISABLED": "1"}
        script = Path(__file__).with_name("inspect_alone.py")
        subprocess.run([INSPECT_PYTHON, "-P", script, files["job"]], env=variables, check=True)
        their_count = len(server.calls)
        spec = {
            "models": [server.model(model="agent")],
            "user": {key: value for key, value in server.model(model="customer").items() if key != "name"},
            "datasets": [{"name": f"inspect:{task}", **dataset}],
            "allow_failed": 0.2,
        }
        ours = episodes(run_compass(**spec))
        count = len(server.calls)
        for _ in range(reruns):
            assert episodes(run_compass(**spec)).keys() == ours.keys()
        bodies = [_essentials(request.body) for request in server.calls]

    theirs = json.loads(files["outcomes"].read_bytes())
    assert set(ours) == set(theirs)
    errors = {id for id in theirs if theirs[id] is None}
    assert errors == {id for id in ours if not ours[id].scores}
    theirs = {id: outcome for id, outcome in theirs.items() if outcome}
    their_requests, our_requests = set(bodies[:their_count]), set(bodies[their_count:])
    metrics = next(iter(theirs.values()))["scores"]
    return Comparison(
        samples=len(ours),
        errors=len(errors),
        equal_scores=sum(list(ours[id].scores.values()) == list(theirs[id]["scores"].values()) for id in theirs),
        equal_messages=sum(_has_messages(ours[id], theirs[id]["messages"]) for id in theirs),
        totals={metric: sum(outcome["scores"][metric] for outcome in theirs.values()) for metric in metrics},
        requests=len(their_requests),
        unmatched_requests=sorted(their_requests ^ our_requests, key=len),
        requests_of_rerun=len(bodies) - count,
    )


def episodes(run_folder):
    """The episodes of a run, by the ids of their samples."""
    return {result.sample.id: result.reply.episode for result in RunReader(find_run(str(run_folder))).samples()}


def _with_total_tokens(response):
    """Inspect's provider needs this count."""
    if usage := response.body.get("usage"):
        usage["total_tokens"] = usage["prompt_tokens"] + usage["completion_tokens"]
    return response


def _has_messages(episode, expected):
    messages = [
        [message["role"], message["content"], [[c["name"], c["arguments"]] for c in message.get("tool_calls", ())]]
        for message in episode.messages
    ]
    # Ours also keeps the words with which the customer ends the talk.
    if "###STOP###" in messages[-1][1]:
        messages.pop()
    return _BY_CHANCE.sub("", json.dumps(messages)) == _BY_CHANCE.sub("", json.dumps(expected))


def _essentials(body):
    """A request without what only its client decides: the token limit, `strict`, and how it writes an empty text."""
    tools = [
        {key: value for key, value in tool["function"].items() if key != "strict"} for tool in body.get("tools", ())
    ]
    messages = [
        [
            message["role"],
            message.get("content") or "",
            message.get("tool_call_id"),
            [
                [made["id"], made["function"]["name"], json.loads(made["function"]["arguments"])]
                for made in message.get("tool_calls", ())
            ],
        ]
        for message in body["messages"]
    ]
    essentials = [body["model"], float(body["temperature"]), body.get("tool_choice", "auto"), tools, messages]
    return _BY_CHANCE.sub("", json.dumps(essentials))


def _as_offered(body, name, arguments):
    """tau2 puts a prefix before the names of some tools."""
    offered = [tool["function"]["name"] for tool in body["tools"]]
    if name not in offered:
        name = next((other for other in offered if other.endswith(f"_{name}")), name)
    return ScriptedCall(name, arguments)


def _letters(text):
    return re.sub(r"\\n|[^a-z]", "", text.lower())
