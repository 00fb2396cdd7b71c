"""A model's server that counts what it is paid for, and sets a fault off at a given reply."""

import random
import re
import threading
import time

from tests.support.servers import ScriptedServer, completion, error

ODD_TEXTS = ["\ud83d", "\ude00\ud83d", "\x00", "\x1b[2J\r", "\u2028\uffff", "\U0001f600"]
ODD_USAGES = [
    None,
    "n/a",
    {},
    {"prompt_tokens": 0, "completion_tokens": 0},
    {"prompt_tokens": -1, "completion_tokens": -1},
    {"prompt_tokens": "n/a", "completion_tokens": 100.5},
    {"prompt_tokens": 10},
]
_SECONDS_PER_REPLY = 0.02


class PaidModel(ScriptedServer):
    """Answers "A + B", and is wrong where A is a multiple of 3.

    Attributes:
        paid: How many replies it has given, whether or not the client was still there.
        last_request: By API key, the time of the latest request.
        odd_text, odd_usage, faults: The share of requests that meet each. A fault is not paid for.
    """

    def __init__(self, seed=0):
        self.paid = 0
        self.last_request = {}
        self.odd_text = self.odd_usage = self.faults = 0.0
        self._random = random.Random(seed)
        self._lock = threading.Lock()
        self._alarm = None
        super().__init__(self._respond)

    def after(self, replies, action):
        """Call `action` when so many more replies have been paid for, before the last of them is sent."""
        self._alarm = (self.paid + replies, action)

    def disarm(self):
        with self._lock:
            self._alarm = None

    def _respond(self, call):
        self.last_request[call.headers.get("authorization", "").removeprefix("Bearer ")] = time.monotonic()
        if self._random.random() < self.faults:
            status = self._random.choice([429, 500, 503, None])
            if status is None:
                raise ConnectionResetError
            return error(status, f"Try again. {self._random.choice(ODD_TEXTS)}", {"Retry-After": "0"})
        time.sleep(_SECONDS_PER_REPLY)
        with self._lock:
            self.paid += 1
            if self._alarm and self.paid == self._alarm[0]:
                self._alarm[1]()
        left, right = map(int, re.findall(r"(\d+) \+ (\d+)", call.body["messages"][-1]["content"])[-1])
        opening = self._random.choice(ODD_TEXTS) if self._random.random() < self.odd_text else ""
        response = completion(f"Well{opening}. The answer is {left + right + (left % 3 == 0)}.")
        if self._random.random() < self.odd_usage:
            response.body["usage"] = self._random.choice(ODD_USAGES)
        return response
