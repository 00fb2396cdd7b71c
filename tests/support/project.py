"""A user's folder of specs and data, and the command line run on it."""

import gzip
import io
import json
import time
from dataclasses import dataclass
from pathlib import Path

import yaml

from airflow_compass.cli import main


@dataclass
class CommandResult:
    """What one `compass` command returned and printed, and the folder of its run if it named one."""

    status: int
    out: str
    err: str
    folder: Path | None = None

    @property
    def summary(self):
        return json.loads((self.folder / "summary/summary.json").read_text())

    def row(self, **keys):
        """The first row of the summary that matches: a total's primary metric, unless the keys say otherwise."""
        return next(row for row in self.summary["rows"] if all(row[key] == value for key, value in keys.items()))


class Project:
    """Writes a user's files into a folder, and runs `compass` on them in this process."""

    def __init__(self, folder, capsys=None):
        self.folder = folder
        self._capsys = capsys
        self.work_dir = folder / "work"

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def jsonl(self, name, rows):
        return self.write(name, "".join(json.dumps(row) + "\n" for row in rows))

    def sums(self, count=10, name="sums", marked=(), **keys):
        """A dataset that fake-llm gets right. The rows in `marked` hold the word POISON."""
        rows = []
        for number in range(count):
            marker = "POISON " if number in marked else ""
            rows.append({"question": f"{marker}What is {number} + {len(name)}?", "answer": number + len(name)})
        return {"name": name, "path": self.jsonl(f"{name}.jsonl", rows).name, **keys}

    def recorded(self, responses, dataset="quiz", name="recorded"):
        """A model that gives these replies in order. None leaves a line out."""
        lines = [
            {"dataset": dataset, "index": index, "response": response}
            for index, response in enumerate(responses)
            if response is not None
        ]
        path = self.jsonl(f"{name}.replies.jsonl", lines)
        return {"name": name, "backend": "recorded", "model": path.name}

    def spec(self, **spec):
        return self.write("spec.yaml", yaml.safe_dump({"work_dir": str(self.work_dir), **spec}, sort_keys=False))

    def compass(self, *arguments):
        self._capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        out, err = self._capsys.readouterr()
        folders = [line.removeprefix("Results: ") for line in out.splitlines() if line.startswith("Results: ")]
        return CommandResult(status, out, err, Path(folders[0]) if folders else None)

    def run(self, *flags, **spec):
        return self.compass("run", self.spec(**spec), *flags)

    def samples(self, *flags, run=None):
        result = self.compass("samples", run or self.work_dir, *flags)
        assert result.status == 0, result.err
        samples = [json.loads(line) for line in result.out.splitlines()]
        for sample in samples:
            # The latency differs between any two runs, so it is removed before tests compare samples.
            if "latency" in sample:
                assert sample.pop("latency") > 0
        return samples


def png(colour, size=(32, 32)):
    from PIL import Image

    file = io.BytesIO()
    Image.new("RGB", size, colour).save(file, "PNG")
    return file.getvalue()


def files_holding(text, folder):
    """The files below a folder that contain the text, also in gzipped form."""

    def content(path):
        return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()

    return [path for path in folder.rglob("*") if path.is_file() and text.encode() in content(path)]


def wait_until(condition, seconds=120, pause=0.05):
    """Call `condition` until it returns something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(pause)
    return result
