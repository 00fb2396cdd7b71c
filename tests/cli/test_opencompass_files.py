"""Writing, reusing and importing OpenCompass's files, checked against those that real OpenCompass wrote.

`python -m scripts.compare_with_opencompass --record` records those again.
"""

import json
import re
import shutil
import subprocess
import sys

import pytest
import yaml

from airflow_compass import Leaderboard
from airflow_compass.backends.prompts import as_text
from airflow_compass.hooks import access_for
from airflow_compass.opencompass.export.json_stream import streaming_json
from airflow_compass.opencompass.export.predictions import likelihood_record
from airflow_compass.opencompass.listener import OpenCompassFiles
from airflow_compass.opencompass.prediction_replies import RepliesByPrompt
from airflow_compass.records import Option, Preamble, Reply, Request, Sample, SampleName
from airflow_compass.results.reader import RunReader
from airflow_compass.runners.jobs import Job, perform
from airflow_compass.spec import load_spec
from airflow_compass.store import Location, RunFolder, WorkDir
from tests.support.opencompass import FLAGS, RECORDED_OUTPUTS, comparable_outputs, write_experiment

TIME = "20260102_030405"
ALL_REQUESTS = 84


@pytest.fixture(scope="module")
def recorded():
    """The files that real OpenCompass wrote for the experiment, by name."""
    return json.loads(RECORDED_OUTPUTS.read_text(encoding="utf-8"))


@pytest.fixture(scope="module")
def recorded_table(recorded):
    """The lines of OpenCompass's summary, without the column of versions."""
    return [re.sub(",[^,]*", "", line, count=1) for line in recorded["summary/summary_TIME.csv"].splitlines()]


@pytest.fixture
def count_requests(lab, fake_llm):
    """Writes the experiment for two new servers, and gives a function that counts the requests to both."""
    right, off_by_one = fake_llm(), fake_llm("--offset", 1)
    write_experiment(lab.folder, right.url, off_by_one.url)
    return lambda: right.stats["requests"] + off_by_one.stats["requests"]


@pytest.fixture
def opencompass_run(lab, recorded):
    """The run folder that OpenCompass left, with a value in each place that the recording masks."""
    for name, text in recorded.items():
        if isinstance(text, str):
            text = re.sub(r'(?<="question": \[\n)', '""', text).replace("VERSION", "abc123")
            lab.project.write(f"work/{TIME}/{name.replace('TIME', TIME)}", text)
    return lab.folder / f"work/{TIME}"


def read_all_files(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.mark.usefixtures("count_requests")
def test_one_config_gives_the_same_prompts_files_and_scores(lab, recorded):
    assert lab.run(" ".join(["config.py", *FLAGS])).status == 0
    outputs = comparable_outputs(lab.folder)
    assert list(outputs) == list(recorded)
    for name in recorded:
        assert outputs[name] == recorded[name], name


@pytest.mark.parametrize("flags", ["-m eval -r", "-m viz -r", f"-r {TIME}"])
def test_an_opencompass_run_is_scored_again_without_a_request(
    lab, count_requests, recorded, recorded_table, opencompass_run, flags
):
    original_results = (opencompass_run / "results/turns/qa.json").read_bytes()
    for _ in range(2):
        result = lab.run(f"config.py -w work {flags}")
        assert (result.status, result.folder) == (0, opencompass_run)
        assert result.csv == recorded_table
        assert count_requests() == 0
    assert result.files("predictions/*/*") == [name for name in recorded if name.startswith("predictions/")]
    assert (opencompass_run / "opencompass/results/turns/qa.json").read_bytes() == original_results
    assert (opencompass_run / f"summary/summary_{TIME}.csv").read_text().count("abc123") > 4
    assert len(Leaderboard(str(opencompass_run.parent)).table()) == 8


def test_only_what_opencompass_left_undone_is_asked(lab, count_requests, recorded_table, opencompass_run):
    (opencompass_run / "predictions/flat/mcq.json").unlink()
    assert lab.run("config.py -w work -r -m eval").csv[1] == "mcq,accuracy,gen,80.00,-"
    assert lab.run("config.py -w work -r").csv == recorded_table
    assert count_requests() == 5


@pytest.mark.usefixtures("opencompass_run")
def test_a_changed_model_does_not_inherit_opencompass_predictions(lab, count_requests):
    lab.run("config.py -w work -r")
    config = lab.folder / "config.py"
    config.write_text(config.read_text().replace('abbr="flat"', 'abbr="flat", max_out_len=65'))
    assert "has changed since it took over" in lab.run("config.py -w work -r").err
    assert count_requests() > 18


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("mcq.jsonl.meta.json", '{"human_prompt": "Well? {question} {choices}"}', "answer other prompts"),
        (f"work/{TIME}/predictions/flat/qa_1.json", '{"0": {', "qa_1.json: not valid JSON"),
        ("qa.csv", "question,answer\nWhy?,\n", "the answer is empty"),
    ],
)
@pytest.mark.usefixtures("count_requests")
def test_a_folder_that_cannot_be_reused_is_left_as_it_was(lab, opencompass_run, file, text, message):
    lab.project.write(file, text)
    before = read_all_files(opencompass_run)
    result = lab.run("config.py -w work -r -m eval")
    assert result.status == 2
    assert message in result.err
    assert read_all_files(opencompass_run) == before


@pytest.fixture
def write_station(lab, count_requests, recorded):
    """Pins both models to revision 1, and gives a function that writes OpenCompass's station for a model's config."""
    config = lab.folder / "config.py"
    config.write_text(re.sub(r'abbr="(flat|turns)"', r'\g<0>, revision="1"', config.read_text()))

    def write(model_config):
        for name, content in recorded.items():
            if name.startswith("station/"):
                _, _, predictions, _ = content
                entry = {"predictions": predictions, "results": {}, "cfg": {"models": model_config}}
                lab.project.write(name, json.dumps(entry))

    return write


@pytest.mark.parametrize("model_config", [{"revision": "1"}, {"model_kwargs": {"revision": "1"}}])
def test_an_opencompass_station_is_read_where_it_names_the_same_model(
    lab, count_requests, recorded_table, write_station, model_config
):
    write_station(model_config)
    assert lab.run("config.py -sp station --read-from-station -m eval").status == 0
    assert lab.run("config.py -sp station --read-from-station").csv == recorded_table
    assert count_requests() == 0


@pytest.mark.parametrize(
    ("model_config", "reason"),
    [
        ({}, "Without a revision"),
        ({"revision": "0"}, "differs in revision"),
        ({"revision": "1", "path": "another"}, "differs in model"),
        ({"revision": "1", "openai_api_base": "http://127.0.0.1:9/v1/chat/completions"}, "differs in base_url"),
    ],
)
def test_an_opencompass_station_is_not_read_where_the_model_may_be_another(
    lab, count_requests, recorded_table, write_station, model_config, reason
):
    write_station(model_config)
    scoring_only = lab.run("config.py -sp station --read-from-station -m eval")
    assert (scoring_only.status, count_requests()) == (2, 0)
    assert reason in scoring_only.err
    whole_run = lab.run("config.py -sp station --read-from-station")
    assert (whole_run.csv, count_requests()) == (recorded_table, ALL_REQUESTS)
    assert reason in whole_run.err


@pytest.mark.parametrize("flags", ["-m eval -r", "-r"])
@pytest.mark.usefixtures("count_requests")
def test_an_opencompass_run_counts_only_for_the_model_that_its_snapshot_names(lab, opencompass_run, flags):
    snapshot = "models = [\n    dict(abbr='flat', path='older-model', type='opencompass.models.OpenAISDK'),\n]\n"
    lab.project.write(f"work/{TIME}/configs/{TIME}_77.py", snapshot)
    before = read_all_files(opencompass_run)
    result = lab.run(f"config.py -w work {flags}")
    assert result.status == 2
    assert "older-model" in result.err
    assert read_all_files(opencompass_run) == before


@pytest.mark.usefixtures("opencompass_run")
def test_no_gate_rests_on_opencompass_predictions(lab, count_requests):
    dry_run = lab.run("config.py -w elsewhere --config-verbose --dry-run")
    spec = yaml.safe_load(dry_run.out.partition("\n\nmodel ")[0])
    lab.project.write("gated.yaml", yaml.safe_dump(spec | {"gates": [{"model": "turns", "min_score": 1}]}))
    assert (lab.run("gated.yaml -w work -r -m eval").status, count_requests()) == (2, 0)
    assert lab.run("config.py -w work -r").status == 0
    assert (lab.run("gated.yaml -w work -r").status, count_requests()) == (0, ALL_REQUESTS)


def test_an_import_keeps_the_scores_and_leaves_the_folder_as_it_was(lab, opencompass_run):
    before = read_all_files(opencompass_run)
    for _ in range(2):
        result = lab.run("work -w board", "import")
        assert result.status == 0
        assert read_all_files(opencompass_run) == before
    assert result.csv == [
        "dataset,metric,mode,flat,turns",
        "mcq,accuracy,gen,20.00,80.00",
        "qa,accuracy,gen,16.67,83.33",
        "rotated,acc_circular,gen,20.00,80.00",
        "worded_in_meta,accuracy,gen,25.00,75.00",
    ]
    assert len(Leaderboard(str(lab.folder / "board")).runs()) == 1
    [wrong] = lab.project.samples("--model", "turns", "--dataset", "mcq", "--status", "wrong", run=result.folder)
    assert (wrong["index"], wrong["response"]) == (3, "The answer is 113.")


def test_an_import_trusts_no_score_that_the_details_do_not_give(lab, opencompass_run):
    file = opencompass_run / "results/flat/mcq.json"
    file.write_text(file.read_text().replace('"accuracy": 20.0', '"accuracy": 60.0'))
    shutil.rmtree(opencompass_run / "results/turns")
    result = lab.run(str(opencompass_run), "import")
    assert "flat on mcq is left out: its result's details do not add up" in result.err
    assert "turns on qa is left out: OpenCompass has not scored it" in result.err
    assert not any(line.startswith("mcq") for line in result.csv)

    rescored = lab.run(f"{opencompass_run} --scorer mcq=choice --scorer q*=exact", "import")
    assert rescored.csv[1:3] == ["mcq,accuracy,gen,20.00,80.00", "qa,accuracy,gen,16.67,83.33"]
    assert "needs options" in lab.run(f"{opencompass_run} --scorer qa=choice", "import").err


@pytest.mark.parametrize("count", [0, 1, 24, 25, 100, 101, 250])
@pytest.mark.parametrize(("fields", "start"), [(None, {}), ({"f1": 0.5}, []), ({"f1": 0.5}, {"type": "GEN"})])
def test_streamed_json_is_what_the_standard_library_writes(tmp_path, count, fields, start):
    items = [{"prompt": [f"第{number}\n"], "gold": None} for number in range(count)]
    with streaming_json(Location.of(tmp_path / "file.json"), start, fields=fields) as stream:
        for item in items:
            stream.add(item)

    numbered = {str(number): item for number, item in enumerate(items)}
    container = items if isinstance(start, list) else start | numbered
    document = fields | {"details": container} if fields else container
    assert (tmp_path / "file.json").read_text(encoding="utf-8") == json.dumps(document, indent=4, ensure_ascii=False)


def test_subsets_groups_and_repeats_get_their_rows_and_order(project):
    rows = [{"question": "q0", "answer": 1, "part": "a"}, {"question": "q1", "answer": 1, "part": "b"}]
    quiz = {"name": "quiz", "path": project.jsonl("quiz.jsonl", rows).name, "group_by": "part", "repeats": 2, "k": [2]}
    replies = [
        {"dataset": "quiz", "subset": subset, "index": 0, "repeat": repeat, "response": response}
        for subset, repeat, response in [("a", 0, "1"), ("a", 1, "2"), ("b", 0, "3"), ("b", 1, "4")]
    ]
    model = {"name": "m", "backend": "recorded", "model": project.jsonl("replies.jsonl", replies).name}
    folder = project.run(models=[model], datasets=[quiz], groups={"all": ["quiz"]}).folder

    predictions = json.loads((folder / "predictions/m/quiz.json").read_bytes())
    assert [record["prediction"] for record in predictions.values()] == ["1", "3", "2", "4"]
    results = json.loads((folder / "results/m/quiz.json").read_bytes())
    assert [results[key] for key in ("accuracy (2 runs average)", "G-Pass@2_0.0", "quiz/G-Pass@2_1.0")] == [25, 50, 0]
    first = results["details"][0]
    assert (first["pred"], first["correct"], first["G-Pass@2_0.5"]) == (["1", "2"], [True, False], 1)
    csv = (folder / f"summary/summary_{folder.name}.csv").read_text()
    assert re.search(r"^quiz_a,\w{6},accuracy \(2 runs average\),gen,50.00$", csv, re.M)
    assert csv.endswith("all,-,naive_average,gen,25.00\n")


def test_the_repeat_analysis_points_to_the_file_and_record_of_a_looping_reply(project):
    responses = ["4"] * 20
    responses[18] = "Let me check that again. " * 500
    spec = {"models": [project.recorded(responses, "sums")], "datasets": [project.sums(20)]}
    folder = project.run(**spec, outputs={"repeat_analysis": True, "parts": 2}).folder

    report = json.loads((folder / f"summary/repeat_analysis_{folder.name}.json").read_bytes())
    assert report["summary"]["abnormal_counts"] == {"repeat_pattern": 1, "gzip_high_compression": 1}
    [looping] = report["abnormal_samples"]["repeat_pattern"]
    assert (looping["prediction_path"], looping["sample_id"]) == (f"{folder}/predictions/recorded/sums_1.json", "2")
    predictions = json.loads((folder / "predictions/recorded/sums_1.json").read_bytes())
    assert predictions["2"]["prediction"] == looping["prediction"]


def test_the_export_reads_each_stored_file_once_and_none_of_its_own(project, monkeypatch):
    outputs = {"repeat_analysis": True, "station": str(project.folder / "station"), "station_overwrite": True}
    spec = {"models": [project.recorded(["4", "6"], "sums")], "datasets": [project.sums(2)]}
    folder = project.run(**spec, outputs=outputs).folder
    names_read = []

    def recording(method):
        def record_and_call(location, *arguments):
            names_read.append(location.name)
            return method(location, *arguments)

        return record_and_call

    for method in ("read", "open"):
        monkeypatch.setattr(Location, method, recording(getattr(Location, method)))
    OpenCompassFiles().summarized(RunReader(RunFolder(Location.of(folder))))
    assert sorted(names_read) == ["0.jsonl.gz", "plan.json", "replies.jsonl.gz", "summary.json", "verdicts.jsonl.gz"]


def test_importing_the_listener_does_not_import_the_export():
    code = "import sys, airflow_compass.opencompass.listener; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert [name for name in modules if "opencompass." in name] == ["airflow_compass.opencompass.listener"]


def test_airflows_jobs_leave_the_same_files_on_object_storage(project, tmp_path):
    spec = {"models": [project.recorded(["4", "6"], "sums")], "datasets": [project.sums(2)]}
    local = project.run(**spec).folder
    run = WorkDir(f"memory://{tmp_path.name}").new_run("tag")
    perform(Job(stage="plan", run=str(run.location), spec=load_spec(project.spec(**spec))), access_for)
    for stage in ("infer", "eval", "summarize"):
        perform(Job(stage=stage, run=str(run.location), shard=run.plan().shards[0].id), access_for)
    for name in ("predictions/recorded/sums.json", "results/recorded/sums.json"):
        assert (run.location / name).read() == (local / name).read_bytes()
    assert (run.location / f"summary/summary_{run.name.removesuffix('_tag')}.csv").read().endswith(b",gen,50.00\n")
    assert b"infer is done" in (run.location / "logs/infer/recorded/sums.out").read()


def test_likelihoods_are_written_and_read_back():
    example = [{"role": "user", "content": "Q: 1?"}, {"role": "assistant", "content": "A"}]
    request = Request(
        name=SampleName("quiz", None, 0, 0),
        preamble=Preamble(examples=[example]),
        question=[{"role": "user", "content": "Q: 2?"}],
        method="ppl",
        continuations=["A", "B"],
    )
    sample = Sample(index=0, preamble=request.preamble, question=request.question, reference="A")
    options = [Option(text=" A", logprob=-2.0, tokens=7), Option(text=" B", logprob=-1.0, tokens=7)]
    record, _ = likelihood_record(sample, Reply(prompt=as_text(request), options=options), "ppl")
    assert list(record) == ["in-context examples", "origin_prompt", "label: A", "label: B", "prediction", "gold"]
    assert (record["in-context examples"], record["prediction"]) == ("Q: 1? A\n\n", "B")
    assert record["label: B"] == {"testing input": "Q: 2? B", "prompt": "Q: 2? B", "PPL": 1.0, "BPB": 1.0}

    # OpenCompass repeats the examples in each option's prompt.
    for letter in "AB":
        record[f"label: {letter}"]["prompt"] = f"Q: 1? A\nQ: 2? {letter}"
    assert RepliesByPrompt([record], "loglikelihood").take(request) is None
    reply = RepliesByPrompt([record], "ppl").take(request)
    assert [(option.logprob, option.tokens) for option in reply.options] == [(-2, 7), (-1, 7)]
