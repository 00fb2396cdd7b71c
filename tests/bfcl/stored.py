"""The stored BFCL runs, as lines for the `recorded` backend and as verdicts."""

import json

GPT_OSS = "bbrowning/bfcl-vllm-results/results/2025-11-12-harmony-fixes-2"


def read_json_lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def as_calls(result):
    """A stored result is a list of `{name: arguments as JSON}`, or else the reply's text."""
    if isinstance(result, str):
        return []
    return [{"name": name, "arguments": arguments} for call in result for name, arguments in call.items()]


def gpt_oss_results(data_dir, category):
    """Return the results by id, and the ids that the authors' checker found wrong."""
    [results] = (data_dir / GPT_OSS).glob(f"result/*/*/BFCL_v4_{category}_result.json")
    [scores] = (data_dir / GPT_OSS).glob(f"score/*/*/BFCL_v4_{category}_score.json")
    _totals, *failures = read_json_lines(scores)
    return {line["id"]: line["result"] for line in read_json_lines(results)}, {line["id"] for line in failures}


def recorded_line(sample, result, turn=1):
    text = result if isinstance(result, str) else ""
    place = {"dataset": "bfcl", "subset": sample.subset, "index": sample.index, "turn": turn}
    return place | {"response": text, "tool_calls": as_calls(result)}


def run_recorded(project, lines, **keys):
    model = {"name": "m", "backend": "recorded", "model": project.jsonl("calls.jsonl", lines).name}
    return project.run(models=[model], datasets=[{"name": "bfcl", **keys}])
