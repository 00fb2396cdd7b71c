"""The model server behind the frozen runs. Its address is part of each model's fingerprint, so its port is fixed."""

import re
import threading

from tests.support.project import wait_until
from tests.support.servers import Response, ScriptedServer, completion

PORT = 18731
WRONG_EVERY = {"prod": 10, "candidate": 20, "worse": 2, "unpinned": 5}


def answer(call):
    model, question = call.body["model"], call.body["messages"][-1]["content"]
    if model == "judge":
        return completion("Grade: B" if "I do not know" in question else "Grade: A")
    terms = re.search(r"(\d+) \+ (\d+)", question)
    if not terms:
        return completion("I do not know." if "refund" in question else "Write to the support desk.")
    first, second = map(int, terms.groups())
    mistake = 1 if first % WRONG_EVERY[model] == 0 else 0
    return completion(f"The answer is {first + second + mistake}.")


def serve(respond=answer):
    """Waits for the port, which another test process may hold."""
    listing = Response({"data": [{"id": name} for name in (*WRONG_EVERY, "judge")]})

    def listen():
        try:
            return ScriptedServer(respond, listing, port=PORT)
        except OSError:
            return None

    return wait_until(listen, seconds=300, pause=0.2)


def hanging_after(replies):
    """A way to respond that falls silent, and the event that says it has."""
    silent, answered = threading.Event(), []

    def respond(call):
        if len(answered) == replies:
            silent.set()
            return None
        answered.append(call)
        return answer(call)

    return respond, silent
