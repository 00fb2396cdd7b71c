"""One seed's story: tries of a run that meet faults drawn at random, and then tries until the run is done."""

import contextlib
import json
import random
import re
import threading
import uuid
from typing import NamedTuple

import yaml

from airflow_compass.results.reader import RunReader
from airflow_compass.store import Location, RunFolder
from tests.faults.commands import Command
from tests.faults.disks import Disk
from tests.faults.paid_model import PaidModel
from tests.faults.store_proxy import OUTAGES, StoreProxy

QUESTIONS = 60
CONCURRENCY = 3
_OVERLAP_SHARE = 0.2
_SECONDS_AFTER_KILL = 3
_LONG_PATIENCE, _SHORT_PATIENCE = 60, 0.5
# A changed byte in OpenCompass's files or in a log changes nothing that is read again.
_STORED_FILE = re.compile(r"(^|/)(\.?cache|\.?samples|shards|spending)/|/(plan|summary)\.json$")


class Result(NamedTuple):
    """What a finished run must have in common with a clean one."""

    score: float
    answers: list
    paid: int


class Scenario:
    """Plays a seed in an empty folder. `story` tells what has happened so far.

    Args:
        seed: Decides the set-up and the faults. The timing of processes is left to chance.
        folder: For the user's files, the disk and the commands' output.
        s3: The AWS_* variables of the real server.
    """

    def __init__(self, seed, folder, s3):
        self._seed, self._folder, self._s3 = seed, folder, s3
        self._random = random.Random(seed)
        self.story = []
        self._allowance = 0
        self._damaged_files = []
        self._commands = 0
        self._workers = 1
        # As in pods, no try has the spool of another. It is slow, since a dead try's claims must lapse.
        self._has_pods = seed % 5 == 4

    def play_clean(self):
        with self._set_up(on_s3=False):
            return self._finish()

    def play(self, clean):
        """Raises `AssertionError` if a try misbehaves, or the end differs from the `clean` result."""
        draw = self._random
        on_s3 = draw.random() < 0.4
        # Each worker imports the package anew, which costs more than all the rest of a seed.
        self._workers = 2 if draw.random() < 0.08 else 1
        with self._set_up(on_s3, shards=draw.randint(self._workers, 3), has_budget=draw.random() < 0.4):
            model = self._model
            model.odd_text, model.odd_usage = draw.choice([0, 0.3]), draw.choice([0, 0.3, 1])
            model.faults = draw.choice([0, 0, 0.05])
            self.story.append(f"odd text {model.odd_text}, odd usage {model.odd_usage}, server faults {model.faults}")
            faults = [self._kill, self._outage, self._outage, self._overlap]
            if not on_s3:
                faults.append(self._read_only)
            for _ in range(draw.randint(1, 3)):
                draw.choice(faults)()
                if draw.random() < 0.35:
                    self._damage()
            result = self._finish()
        assert (result.score, result.answers) == (clean.score, clean.answers), f"The score is {result.score}."
        extra = result.paid - clean.paid
        assert 0 <= extra <= self._allowance, f"{extra} replies too many were paid for, of {self._allowance} allowed."
        return result

    @contextlib.contextmanager
    def _set_up(self, on_s3, shards=1, has_budget=False):
        with contextlib.ExitStack() as stack:
            self._model = stack.enter_context(PaidModel(self._seed))
            self._proxy = self._disk = None
            if on_s3:
                self._proxy = stack.enter_context(StoreProxy(self._s3["AWS_ENDPOINT_URL"]))
                self._store = f"s3://evals/{uuid.uuid4().hex}"
            else:
                self._disk = stack.enter_context(Disk(self._folder / "disk"))
                self._store = str(self._disk.path / "store")
            rows = [{"question": f"What is {number} + 7?", "answer": number + 7} for number in range(QUESTIONS)]
            (self._folder / "sums.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
            model = self._model.model(concurrency=CONCURRENCY, api_key_env="KEY", prices={"input": 1, "output": 1})
            spec = {
                "models": [model],
                "max_cost": 100 if has_budget else None,
                "datasets": [{"name": "sums", "path": "sums.jsonl"}],
                "sharding": {"per_model": shards},
                "work_dir": self._store,
            }
            # With the runs elsewhere, only the cache fails.
            if self._random.random() < 0.3:
                spec |= {"work_dir": str(self._folder / "work"), "cache_dir": f"{self._store}/cache"}
            self._work_dir = spec["work_dir"]
            (self._folder / "spec.yaml").write_text(yaml.safe_dump(spec))
            kept = "the cache" if "cache_dir" in spec else "all"
            if self._has_pods:
                self.story.append("each try on a machine of its own")
            self.story.append(f"{kept} on {self._store}, {shards} shards, {self._workers} workers, budget {has_budget}")
            yield

    # The faults

    def _kill(self):
        command = self._start()
        self._model.after(self._some_replies(), command.kill)
        self._wait(command, "kill -9", may_fail=lambda: command.killed_at)
        if command.killed_at:
            self._allowance += self._in_flight
            late = self._model.last_request[f"key-{self._commands}"] - command.killed_at
            assert late < _SECONDS_AFTER_KILL, f"A request came {late:.1f} s after the kill."

    def _outage(self):
        comes_back = self._random.random() < 0.5
        kind = self._random.choice(["reset", "reset", "503", "hang"]) if self._proxy else "full"
        has_begun = threading.Event()
        ending = threading.Timer(self._random.uniform(0.2, 1), self._end_outage)

        def begin():
            if self._proxy:
                self._proxy.mode = OUTAGES[kind]
            else:
                self._disk.fill()
            has_begun.set()
            if comes_back:
                ending.start()

        self._model.after(self._some_replies(), begin)
        command = self._start(_LONG_PATIENCE if comes_back else _SHORT_PATIENCE)
        what = f"{kind}, {'and back' if comes_back else 'for good'}"
        status = self._wait(command, what, may_fail=lambda: has_begun.is_set() and not comes_back)
        ending.cancel()
        self._end_outage()
        if has_begun.is_set():
            self._allowance += self._in_flight
            if status and not self._names_damage(command):
                self._require_one_error(command, status, expected_status=1)

    def _end_outage(self):
        if self._proxy:
            self._proxy.mode = "up"
        else:
            self._disk.make_room()

    def _read_only(self):
        requests = len(self._model.calls)
        self._disk.set_read_only(True)
        command = self._start()
        status = self._wait(command, "read-only", may_fail=lambda: True)
        self._disk.set_read_only(False)
        assert len(self._model.calls) == requests, "Requests were sent although the cache was read-only."
        if status and not self._names_damage(command):
            self._require_one_error(command, status, expected_status=2)

    def _overlap(self):
        commands = [self._start(may_reuse=False) for _ in range(self._random.randint(2, 3))]
        for command in commands:
            self._wait(command, f"one of {len(commands)} at once")
        self._allowance += int(_OVERLAP_SHARE * QUESTIONS)

    def _damage(self):
        roots = map(Location.of, dict.fromkeys([self._store, self._work_dir]))
        files = [root / name for root in roots for name in root.find() if _STORED_FILE.search(name)]
        if not files:
            return
        file = self._random.choice(files)
        if content := bytearray(file.read()):
            position = self._random.randrange(len(content))
            content[position] ^= self._random.randint(1, 255)
            file.write(bytes(content))
            self._damaged_files.append(str(file))
            self.story.append(f"changed byte {position} of {len(content)} in {file}")
            # A file of the cache holds at most all that has been bought. Any other holds no reply that it lacks.
            if "cache/replies/" in str(file):
                self._allowance += min(self._model.paid, QUESTIONS)

    # The tries

    def _finish(self):
        command = self._start()
        if self._wait(command, "no fault"):
            command = self._start(may_reuse=False)
            assert self._wait(command, "a new run") == 0, "A new run did not get past the damage."
        run = RunReader(RunFolder(Location.of(re.search(r"^Results: (.+)$", command.output, re.M)[1])))
        answers = [(verdict.name, verdict.extracted, verdict.status) for verdict in run.verdicts("api", "sums")]
        return Result(run.summary.rows[0].score, answers, self._model.paid)

    def _start(self, patience=_LONG_PATIENCE, may_reuse=True):
        self._commands += 1
        arguments = ["run", self._folder / "spec.yaml", "--max-num-workers", self._workers]
        has_plan = may_reuse and any(name.endswith("/plan.json") for name in Location.of(self._work_dir).find())
        if self._random.random() < 0.6 and has_plan:
            arguments.append("--reuse")
        environment = {
            "KEY": f"key-{self._commands}",
            "COMPASS_STORE_PATIENCE": str(patience),
            "XDG_CACHE_HOME": str(self._folder / (f"home-{self._commands}" if self._has_pods else "home")),
        }
        if self._proxy:
            environment |= self._s3 | {"AWS_ENDPOINT_URL": self._proxy.url}
        return Command(arguments, environment, self._folder / f"try-{self._commands}.log")

    def _wait(self, command, what, may_fail=lambda: False):
        status = command.wait()
        self._model.disarm()
        self.story.append(f"{what}: status {status}, {self._model.paid} paid so far")
        assert "Traceback" not in command.output, f"It printed a traceback:\n{command.output}"
        assert status == 0 or may_fail() or self._names_damage(command), f"It failed:\n{command.output}"
        if status == 0:
            score = 100 * sum(number % 3 != 0 for number in range(QUESTIONS)) / QUESTIONS
            assert f"{score:.2f}" in command.output, f"It showed another score:\n{command.output}"
        return status

    def _names_damage(self, command):
        errors = [line for line in command.output.splitlines() if not line.startswith("warning: ")]
        return any(file in line for file in self._damaged_files for line in errors)

    def _require_one_error(self, command, status, expected_status):
        errors = re.findall(r"compass: .*", command.output)
        is_clear = len(errors) == 1 and self._store in errors[0]
        assert (status, is_clear) == (expected_status, True), f"It did not end with one clear error:\n{command.output}"

    def _some_replies(self):
        return self._random.randint(1, QUESTIONS // 2)

    @property
    def _in_flight(self):
        return CONCURRENCY * self._workers
