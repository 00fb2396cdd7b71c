"""A broken environment fails its own samples, and leaves nothing behind."""

from pathlib import Path

import psutil

from tests.environments.shop import SHOP, refund, task, with_methods
from tests.support.processes import is_alive, kill_run_at, wait_until_gone

FRAGILE = (
    with_methods(
        """
    @tool
    def run(self, code: str):
        return eval(code)

    @tool
    def lazy(self):
        import nowhere

    def close(self):
        Path(self.row["folder"], f"closed-{self.row['name']}").touch()
        assert self.row["name"] != "untidy"
    """,
        top="""
    import ctypes, os, re, subprocess, sys, time
    from pathlib import Path
    from airflow_compass import CompassError

    def give_up():
        raise CompassError("the database is down")

    def hang(file):
        sleeper = subprocess.Popen(["sleep", "600"])
        Path(file).write_text(f"{os.getpid()} {sleeper.pid}")
        re.match("(a+)+$", "a" * 99 + "b")
    """,
    )
    .replace("self.row = row", "self.row = row; row['state']")
    .replace("return self.refunded ==", "return self.row.get('score') or self.refunded ==")
)


def run_code(code):
    return ["run", {"code": code}]


def test_each_fault_fails_its_own_sample(shopping):
    folder = shopping.project.folder
    pids = folder / "pids"
    cases = {
        "unmade": (task(refund("A")), "The __init__ of shop.py:Shop raised KeyError: 'state' (shop.py, line"),
        "unscored": (task(score="yes"), "The score of shop.py:Shop returned 'yes'"),
        "exits": (task(run_code("sys.exit(1)")), "The tool run of shop.py:Shop raised SystemExit"),
        "dies": (task(run_code("os._exit(3)")), "ended its process, with the exit status 3"),
        "crashes": (task(run_code("ctypes.string_at(0)")), "crashed: Segmentation fault"),
        "sleeps": (task(run_code("time.sleep(600)")), "timed out after 3 s. If it needs longer, raise the dataset's"),
        "spins": (task(run_code(f"hang({str(pids)!r})")), "timed out after 3 s"),
        "down": (task(run_code("give_up()")), "raised CompassError: the database is down"),
        "lacks": (task(run_code("1"), ["lazy", {}]), "raised ModuleNotFoundError: No module named 'nowhere'"),
        "misnames": (task(run_code("nothing")), None),
        "opaque": (task(run_code("self")), "returned what has no form as text (an object of the class Shop)"),
        "untidy": (task(), None),
        "sound": (task(run_code("print('from the tool')"), refund("A"), expected=["A"]), None),
    }
    rows = [
        {**row, "name": name, "folder": str(folder), **({} if name == "unmade" else {"state": 1})}
        for name, (row, _) in cases.items()
    ]
    result = shopping.run(rows, FRAGILE, tool_timeout=3)
    for sample, (name, (_, error)) in zip(shopping.samples(), cases.items(), strict=True):
        assert sample["status"] == ("failed" if error else "correct"), name
        assert not error or error in sample["error"]
    assert result.row()["score"] is None
    assert "from the tool" in result.out + result.err
    assert "1 of the 13 rows that were tried will fail. " in result.out + result.err
    assert not any(
        psutil.pid_exists(int(pid)) and is_alive(psutil.Process(int(pid))) for pid in pids.read_text().split()
    )


def test_slow_tools_overlap_and_each_episode_is_closed(shopping):
    source = with_methods(
        """
        @tool
        def meet(self):
            folder = Path(self.row["folder"])
            (folder / f"here-{os.getpid()}").touch()
            while len(list(folder.glob("here-*"))) < 12:
                time.sleep(0.01)

        def close(self):
            Path(self.row["folder"], f"closed-{os.getpid()}").touch()
        """,
        top="import os, time\nfrom pathlib import Path\n",
    )
    folder = shopping.project.folder
    shopping.run([task(["meet", {}], folder=str(folder), number=number) for number in range(12)], source)
    assert shopping.statuses() == ["correct"] * 12
    for file in folder.glob("here-*"):
        assert (folder / file.name.replace("here", "closed")).exists()


def test_max_episodes_keeps_episodes_from_meeting(shopping):
    source = SHOP.replace("self.row = row", "self.row = row; os.mkdir(row['lock']); time.sleep(0.02)")
    source = f"import os, time\n{source}\n    def close(self): os.rmdir(self.row['lock'])"
    lock = str(shopping.project.folder / "lock")
    result = shopping.run([task(refund(name), expected=[name], lock=lock) for name in "ABCD"], source, max_episodes=1)
    assert shopping.statuses() == ["correct"] * 4
    assert "will fail" not in result.out + result.err


def test_no_process_outlives_a_killed_run(shopping):
    pids = shopping.project.folder / "pids"
    row = task(run_code(f"hang({str(pids)!r})"), state=1, name="", folder=str(pids.parent))
    spec = shopping.project.spec(**shopping.spec([row], FRAGILE))
    processes = kill_run_at(spec, pids)
    assert set(map(int, pids.read_text().split())) <= {process.pid for process in processes}
    wait_until_gone(processes)


FILE_TOOLS = with_methods(
    """
    @tool
    def own_file(self):
        return (pathlib.Path(__file__).parent / "db.json").read_text()

    @tool
    def named_file(self, name: str):
        return (pathlib.Path(__file__).parent / f"{name}.txt").read_text()

    @tool
    def forbidden(self):
        raise PermissionError("Not your order")

    @tool
    def wrapped_outage(self):
        try:
            raise ConnectionRefusedError(111, "Connection refused")
        except OSError:
            raise RuntimeError("The request failed")

    @tool
    def variable(self, name: str):
        return os.environ[name]
    """,
    top="import os\nimport pathlib\n",
)


def test_a_missing_file_or_a_lost_connection_is_not_held_against_the_model(shopping):
    calls = [["own_file", {}], ["wrapped_outage", {}], ["named_file", {"name": "notes"}], ["forbidden", {}]]
    shopping.run([task(call) for call in calls], FILE_TOOLS, spec={"allow_failed": 0.5})
    assert shopping.statuses() == ["failed", "failed", "correct", "correct"]


def test_a_baseline_whose_every_call_failed_lets_no_model_pass(shopping):
    rows = [task(["forbidden", {}], f"Sorry, {number}.", expected=["A1"]) for number in range(5)]
    spec = shopping.spec(rows, FILE_TOOLS)
    spec["models"] = [shopping.server.model("old"), shopping.server.model("new", revision="2")]
    result = shopping.project.run(**spec, gates=[{"model": "new", "baseline": "old", "max_drop": 5}])
    assert [caveat["kind"] for caveat in result.row(model="old")["caveats"]] == ["tool_errors"]
    assert result.status == 3
    assert "calls of a tool ended in an error" in result.out


def test_a_tool_gives_no_key_of_the_worker_away(shopping, monkeypatch):
    monkeypatch.setenv("GATEWAY_KEY", "Zq8Xv2Lm9Rt4Yw7Nb3Kc")
    shopping.run([task(["variable", {"name": "GATEWAY_KEY"}])], FILE_TOOLS)
    assert shopping.results() == ["***"]


def test_a_slip_in_one_tool_is_no_clean_score(shopping):
    rows = [task(refund("A1"), ["total", {}], f"Done with {number}.", expected=["A1"]) for number in range(5)]
    total = "@tool\ndef total(self):\n    return {}"

    result = shopping.run(rows, with_methods(total.format('self.row["prices"]')))
    [caveat] = result.row()["caveats"]
    assert caveat["message"].startswith("Every call of total ended in an error")

    result = shopping.run(rows, with_methods(total.format("self.refunds")))
    assert (result.status, result.row()["failed"]) == (1, 5)


def test_episodes_share_no_file_under_a_relative_name(shopping):
    source = with_methods(
        """
        @tool
        def note(self, text: str):
            with open("notes.txt", "a") as file:
                file.write(text)
            self.refunded = [open("notes.txt").read()]
            return os.getcwd()
        """,
        top="import os\n",
    )
    assert (
        shopping.run([task(["note", {"text": text}], expected=[text]) for text in "abc"], source).row()["score"] == 100
    )
    assert not any(Path(sample["messages"][2]["content"]).exists() for sample in shopping.samples())

    result = shopping.run([task()], SHOP.replace("self.row = row", "self.row = open('orders.json')"))
    assert "Each episode starts in an empty folder" in result.err


def test_a_score_must_keep_to_one_primary_metric(shopping):
    orders = '{"solved": True, "polite": True} if self.refunded else {"polite": True, "solved": False}'
    result = shopping.run([task(refund("A1")), task()], SHOP.replace('self.refunded == self.row["expected"]', orders))
    assert result.status == 1
    assert "return the keys in one order" in result.err
