"""An OpenCompass user's folder: configs, data files, and a server that adds."""

import json
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from airflow_compass.cli import main
from tests.support.servers import completion, error

KEY = "written-in-the-config-4711"
BY_NAME = "--models adder --datasets sums"
_TURNS = "dict(round=[dict(role='HUMAN', api_role='HUMAN'), dict(role='BOT', api_role='BOT', generate=True)])"


def answer(call):
    question = call.body["messages"][-1]["content"]
    if "POISON" in question:
        return error(400, "This prompt is too long: maximum context length exceeded.")
    if "LOOP" in question:
        return completion("and round and round it goes, " * 900)
    if "MUTE" in question:
        return completion("")
    found = re.search(r"(\d+) \+ (\d+)", question)
    return completion(str(int(found[1]) + int(found[2]) + (call.body["model"] == "off")) if found else "Because.")


@dataclass
class Ran:
    status: int
    out: str
    err: str
    calls: list
    lab: "Lab"

    @property
    def folder(self):
        return Path(self.out.rpartition("Results: ")[2].strip())

    def files(self, pattern):
        return sorted(str(path.relative_to(self.folder)) for path in self.folder.glob(pattern))

    def json(self, pattern):
        return json.loads(max(self.folder.glob(pattern)).read_bytes())

    @property
    def csv(self):
        """Without the versions."""
        lines = max(self.folder.glob("summary/summary_*.csv")).read_text().splitlines()
        return [re.sub(",[^,]*", "", line, count=1) for line in lines]

    @property
    def plan(self):
        return self.json("configs/plan.json")

    @property
    def first(self):
        return self.json("predictions/*/*.json")["0"]


class Lab:
    def __init__(self, project, server, lark):
        self.project, self.folder, self.server, self.lark = project, project.folder, server, lark
        write, jsonl = project.write, project.jsonl
        sums = [{"question": f"What is {number} + 1?", "answer": str(number + 1)} for number in range(40)]
        jsonl("sums.jsonl", [*sums[:3], {"question": "Why?", "answer": "0"}])
        jsonl("many.jsonl", sums)
        for name, word in {"loops": "LOOP", "poisoned": "POISON", "mute": "MUTE"}.items():
            jsonl(f"{name}.jsonl", [*sums[:3], {"question": word, "answer": "0"}])
        write("quiz.v2.csv", "question,A,B,answer\nWhat is 3 + 4?,7,8,A\nWhat is 4 + 4?,7,8,B\n")
        write("polite.json", json.dumps({"human_prompt": "Please: {question}"}))
        for name in ("sums", "many", "loops", "poisoned", "mute"):
            write(f"configs/datasets/{name}.py", f"{name}_datasets = [dict(path='{name}.jsonl')]")
        write("configs/models/adder.py", f"models = [{self.model('adder')}]")
        write("configs/models/deep/second.py", f"models = [{self.model('second', 'off')}]")
        write("elsewhere/models/adder.py", f"models = [{self.model('other')}]")
        groups = "summary_groups=[dict(name='twice', subsets=['sums'], transforms=dict(sums='2 * x'))]"
        write(
            "configs/summarizers/brief.py", f"summarizer = dict(dataset_abbrs=[['twice', 'naive_average']], {groups})"
        )
        self.config("pinned.py", f"models = [{self.model('adder', revision='1')}]")
        self.config("config.py", f"lark_bot_url = '{lark.root}/hook/secret-4712'")

    def model(self, name, path="fake", revision=None):
        where = f"path='{path}', revision={revision!r}, openai_api_base='{self.server.url}', key='{KEY}'"
        return f"dict(type='OpenAISDK', abbr='{name}', {where}, max_out_len=32, meta_template={_TURNS})"

    def config(self, name, *lines, datasets="dict(path='sums.jsonl')"):
        self.project.write(name, "\n".join([f"models = [{self.model('adder')}]", f"datasets = [{datasets}]", *lines]))

    def run(self, line, command="run"):
        before, capsys = len(self.server.calls), self.project._capsys
        capsys.readouterr()
        try:
            status = main([command, *shlex.split(line)])
        except SystemExit as ending:
            status = ending.code
        return Ran(status, *capsys.readouterr(), self.server.calls[before:], self)
