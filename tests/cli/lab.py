"""A folder like an OpenCompass user's, with configs and data files, and `compass run` called in it."""

import json
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from airflow_compass.cli import main
from tests.support.servers import completion, error

API_KEY = "written-in-the-config-4711"
WEBHOOK_TOKEN = "secret-4712"

SUMS = "--models adder --datasets sums"
"""The flags of a small run: four questions, of which the model gets three right."""
MANY = "--models adder --datasets many"
"""The flags of a run that is large enough for two shards: 40 questions, all answered right."""
QUIZ = "--models adder --custom-dataset-path quiz.v2.csv"
TINY_MODEL = "--hf-path models/tiny --custom-dataset-path sums.jsonl"

CSV_HEADER = "dataset,metric,mode,adder"
SUMS_ROW = "sums,accuracy,gen,75.00"

_CHAT_TEMPLATE = "dict(round=[dict(role='HUMAN', api_role='HUMAN'), dict(role='BOT', api_role='BOT', generate=True)])"
_SUMMARIZER = """
summarizer = dict(
    dataset_abbrs=[['twice', 'naive_average']],
    summary_groups=[dict(name='twice', subsets=['sums'], transforms=dict(sums='2 * x'))],
)
"""


def add_numbers(call):
    """Play a model that answers sums. The model named "off" is off by one, and three words make any model misbehave."""
    question = call.body["messages"][-1]["content"]
    if "POISON" in question:
        return error(400, "This prompt is too long: maximum context length exceeded.")
    if "LOOP" in question:
        return completion("and round and round it goes, " * 900)
    if "MUTE" in question:
        return completion("")
    terms = re.search(r"(\d+) \+ (\d+)", question)
    if terms is None:
        return completion("Because.")
    total = int(terms[1]) + int(terms[2])
    if call.body["model"] == "off":
        total += 1
    return completion(str(total))


@dataclass
class RunOutput:
    """What one command returned and printed, the requests that it made, and the files of its run."""

    status: int
    out: str
    err: str
    calls: list

    @property
    def folder(self):
        return Path(self.out.rpartition("Results: ")[2].strip())

    def files(self, pattern):
        return sorted(str(path.relative_to(self.folder)) for path in self.folder.glob(pattern))

    def json(self, pattern):
        """Read the last file that matches. Among files with a time in their name, that is the newest."""
        return json.loads(max(self.folder.glob(pattern)).read_bytes())

    @property
    def csv(self):
        """The lines of the newest summary, without the column of versions."""
        lines = max(self.folder.glob("summary/summary_*.csv")).read_text().splitlines()
        return [re.sub(",[^,]*", "", line, count=1) for line in lines]

    @property
    def plan(self):
        return self.json("configs/plan.json")

    @property
    def predictions(self):
        """The records of the last file in predictions/."""
        return list(self.json("predictions/*/*.json").values())


class Lab:
    """The user's folder, with a server that plays their models and another that plays their Lark bot."""

    def __init__(self, project, capsys, *, model_server, lark_server):
        self.project = project
        self.folder = project.folder
        self.model_server = model_server
        self.lark_server = lark_server
        self._capsys = capsys
        self._write_datasets()
        self._write_configs()

    def run(self, line, command="run"):
        """Run `compass` in this process, with the arguments as a shell would split them."""
        earlier_calls = len(self.model_server.calls)
        self._capsys.readouterr()
        try:
            status = main([command, *shlex.split(line)])
        except SystemExit as parser_exit:
            status = parser_exit.code
        out, err = self._capsys.readouterr()
        return RunOutput(status, out, err, calls=self.model_server.calls[earlier_calls:])

    def model(self, name, *, path="fake", revision=None):
        """Return the source of a config's entry for a model on the server."""
        return (
            f"dict(type='OpenAISDK', abbr='{name}', path='{path}', revision={revision!r}, key='{API_KEY}', "
            f"openai_api_base='{self.model_server.url}', max_out_len=32, meta_template={_CHAT_TEMPLATE})"
        )

    def write_config(self, name, *, models=None, datasets="dict(path='sums.jsonl')", extra=""):
        """Write a config from pieces of source. By default, it evaluates the model adder on the dataset sums."""
        models = models or self.model("adder")
        self.project.write(name, f"models = [{models}]\ndatasets = [{datasets}]\n{extra}")

    def _write_datasets(self):
        sums = [{"question": f"What is {number} + 1?", "answer": str(number + 1)} for number in range(40)]
        datasets = {"many": sums}
        for name, last_question in {"sums": "Why?", "loops": "LOOP", "poisoned": "POISON", "mute": "MUTE"}.items():
            datasets[name] = [*sums[:3], {"question": last_question, "answer": "0"}]
        for name, rows in datasets.items():
            self.project.jsonl(f"{name}.jsonl", rows)
            self.project.write(f"configs/datasets/{name}.py", f"{name}_datasets = [dict(path='{name}.jsonl')]")
        self.project.write("quiz.v2.csv", "question,A,B,answer\nWhat is 3 + 4?,7,8,A\nWhat is 4 + 4?,7,8,B\n")
        self.project.write("polite.json", json.dumps({"human_prompt": "Please: {question}"}))

    def _write_configs(self):
        self.project.write("configs/models/adder.py", f"models = [{self.model('adder')}]")
        self.project.write("configs/models/deep/second.py", f"models = [{self.model('second', path='off')}]")
        self.project.write("configs/summarizers/brief.py", _SUMMARIZER)
        self.write_config("config.py", extra=f"lark_bot_url = '{self.lark_server.root}/hook/{WEBHOOK_TOKEN}'")
        self.write_config("pinned.py", models=self.model("adder", revision="1"))
