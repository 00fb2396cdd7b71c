"""Against what real OpenCompass wrote. scripts/compare_with_opencompass.py --record makes that again."""

import json
import re
import shutil

import pytest
import yaml

from airflow_compass import Leaderboard
from airflow_compass.backends.prompts import as_text
from airflow_compass.hooks import access_for
from airflow_compass.opencompass.export.json_stream import streaming_json
from airflow_compass.opencompass.export.predictions import likelihood_record
from airflow_compass.opencompass.foreign_replies import RepliesByPrompt
from airflow_compass.records import Option, Preamble, Reply, Request, Sample, SampleName
from airflow_compass.runners.jobs import Job, perform
from airflow_compass.spec import load_spec
from airflow_compass.store import Location, WorkDir
from tests.support.opencompass import FLAGS, RECORDED, outputs_of, write_experiment

TIME = "20260102_030405"


@pytest.fixture(scope="module")
def theirs():
    return json.loads(RECORDED.read_text(encoding="utf-8"))


@pytest.fixture
def servers(lab, fake_llm):
    right, off_by_one = fake_llm(), fake_llm("--offset", 1)
    write_experiment(lab.folder, right.url, off_by_one.url)
    return lambda: right.stats["requests"] + off_by_one.stats["requests"]


@pytest.fixture
def foreign(lab, theirs):
    """OpenCompass's run folder."""
    for name, text in theirs.items():
        if isinstance(text, str):
            text = re.sub(r'(?<="question": \[\n)', '""', text).replace("VERSION", "abc123")
            lab.project.write(f"work/{TIME}/{name.replace('TIME', TIME)}", text)
    return lab.folder / f"work/{TIME}"


def table(theirs, rows=slice(None)):
    return [re.sub(",[^,]*", "", line, count=1) for line in theirs["summary/summary_TIME.csv"].splitlines()][rows]


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_one_config_gives_the_same_prompts_files_and_scores(lab, servers, theirs):
    assert lab.run(" ".join(["config.py", *FLAGS])).status == 0
    ours = outputs_of(lab.folder)
    assert list(ours) == list(theirs)
    for name in theirs:
        assert ours[name] == theirs[name], name


@pytest.mark.parametrize("flags", ["-m eval -r", "-m viz -r", f"-r {TIME}"])
def test_its_run_is_scored_again_without_a_request(lab, servers, theirs, foreign, flags):
    result = (foreign / "results/turns/qa.json").read_bytes()
    for _ in range(2):
        ran = lab.run(f"config.py -w work {flags}")
        assert (ran.status, ran.folder, ran.csv, servers()) == (0, foreign, table(theirs), 0)
    assert ran.files("predictions/*/*") == [name for name in theirs if name.startswith("predictions/")]
    assert (foreign / "opencompass/results/turns/qa.json").read_bytes() == result
    assert (foreign / f"summary/summary_{TIME}.csv").read_text().count("abc123") > 4
    assert len(Leaderboard(str(foreign.parent)).table()) == 8


def test_only_what_it_left_undone_is_asked(lab, servers, theirs, foreign):
    (foreign / "predictions/flat/mcq.json").unlink()
    assert lab.run("config.py -w work -r -m eval").csv[1] == "mcq,accuracy,gen,80.00,-"
    assert (lab.run("config.py -w work -r").csv, servers()) == (table(theirs), 5)


def test_a_changed_model_does_not_inherit_its_predictions(lab, servers, foreign):
    lab.run("config.py -w work -r")
    config = lab.folder / "config.py"
    config.write_text(config.read_text().replace('abbr="flat"', 'abbr="flat", max_out_len=65'))
    assert "has changed since it took over" in lab.run("config.py -w work -r").err
    assert servers() > 18


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("mcq.jsonl.meta.json", '{"human_prompt": "Well? {question} {choices}"}', "answer other prompts"),
        (f"work/{TIME}/predictions/flat/qa_1.json", '{"0": {', "qa_1.json: not valid JSON"),
        ("qa.csv", "question,answer\nWhy?,\n", "the answer is empty"),
    ],
)
def test_a_folder_that_does_not_fit_is_left_as_it_was(lab, servers, foreign, file, text, message):
    lab.project.write(file, text)
    before = contents(foreign)
    ran = lab.run("config.py -w work -r -m eval")
    assert (ran.status, message in ran.err, contents(foreign)) == (2, True, before)


@pytest.mark.parametrize(
    ("noted", "why"),
    [
        ({"revision": "1"}, None),
        ({"model_kwargs": {"revision": "1"}}, None),
        ({}, "Without a revision"),
        ({"revision": "0"}, "differs in revision"),
        ({"revision": "1", "path": "another"}, "differs in model"),
        ({"revision": "1", "openai_api_base": "http://127.0.0.1:9/v1/chat/completions"}, "differs in base_url"),
    ],
)
def test_its_station_is_read_where_it_names_the_same_model(lab, servers, theirs, noted, why):
    config = lab.folder / "config.py"
    config.write_text(re.sub(r'abbr="(flat|turns)"', r'\g<0>, revision="1"', config.read_text()))
    for name in (name for name in theirs if name.startswith("station/")):
        lab.project.write(name, json.dumps({"predictions": theirs[name][2], "results": {}, "cfg": {"models": noted}}))
    scored = lab.run("config.py -sp station --read-from-station -m eval")
    assert (scored.status, servers()) == (2 if why else 0, 0)
    ran = lab.run("config.py -sp station --read-from-station")
    assert (ran.csv, servers()) == (table(theirs), 84 if why else 0)
    assert not why or (why in ran.err and why in scored.err)


@pytest.mark.parametrize("flags", ["-m eval -r", "-r"])
def test_its_run_does_not_count_for_another_model_than_its_snapshot_names(lab, servers, foreign, flags):
    snapshot = "models = [\n    dict(abbr='flat', path='older-model', type='opencompass.models.OpenAISDK'),\n]\n"
    lab.project.write(f"work/{TIME}/configs/{TIME}_77.py", snapshot)
    before = contents(foreign)
    ran = lab.run(f"config.py -w work {flags}")
    assert (ran.status, "older-model" in ran.err, contents(foreign)) == (2, True, before)


def test_no_gate_rests_on_its_predictions(lab, servers, foreign):
    spec = yaml.safe_load(lab.run("config.py -w elsewhere --config-verbose --dry-run").out.partition("\n\nmodel ")[0])
    lab.project.write("gated.yaml", yaml.safe_dump(spec | {"gates": [{"model": "turns", "min_score": 1}]}))
    assert (lab.run("gated.yaml -w work -r -m eval").status, servers()) == (2, 0)
    assert lab.run("config.py -w work -r").status == 0
    assert (lab.run("gated.yaml -w work -r").status, servers()) == (0, 84)


def test_an_import_keeps_its_scores_and_its_folder(lab, theirs, foreign):
    before = contents(foreign)
    for _ in range(2):
        ran = lab.run("work -w board", "import")
        assert (ran.status, contents(foreign)) == (0, before)
    assert ran.csv == [
        "dataset,metric,mode,flat,turns",
        "mcq,accuracy,gen,20.00,80.00",
        "qa,accuracy,gen,16.67,83.33",
        "rotated,acc_circular,gen,20.00,80.00",
        "worded_in_meta,accuracy,gen,25.00,75.00",
    ]
    assert len(Leaderboard(str(lab.folder / "board")).runs()) == 1
    [wrong] = lab.project.samples("--model", "turns", "--dataset", "mcq", "--status", "wrong", run=ran.folder)
    assert (wrong["index"], wrong["response"]) == (3, "The answer is 113.")


def test_an_import_trusts_no_score_that_its_details_do_not_give(lab, foreign):
    file = foreign / "results/flat/mcq.json"
    file.write_text(file.read_text().replace('"accuracy": 20.0', '"accuracy": 60.0'))
    shutil.rmtree(foreign / "results/turns")
    ran = lab.run(str(foreign), "import")
    assert "flat on mcq is left out: its result's details do not add up" in ran.err
    assert "turns on qa is left out: OpenCompass has not scored it" in ran.err
    assert not any(line.startswith("mcq") for line in ran.csv)
    again = lab.run(f"{foreign} --scorer mcq=choice --scorer q*=exact", "import")
    assert again.csv[1:3] == ["mcq,accuracy,gen,20.00,80.00", "qa,accuracy,gen,16.67,83.33"]
    assert "needs options" in lab.run(f"{foreign} --scorer qa=choice", "import").err


@pytest.mark.parametrize("count", [1, 100, 101, 250])
@pytest.mark.parametrize(("head", "numbered"), [(None, {}), ({"f1": 0.5}, None), ({"f1": 0.5}, {"type": "GEN"})])
def test_streamed_json_is_what_the_standard_library_writes(tmp_path, count, head, numbered):
    items = [{"prompt": [f"第{number}\n"], "gold": None} for number in range(count)]
    with streaming_json(
        Location.of(tmp_path / "file.json"), [] if numbered is None else numbered, fields=head
    ) as stream:
        for item in items:
            stream.add(item)
    whole = items if numbered is None else numbered | {str(at): item for at, item in enumerate(items)}
    expected = json.dumps(head | {"details": whole} if head else whole, indent=4, ensure_ascii=False)
    assert (tmp_path / "file.json").read_text(encoding="utf-8") == expected


def test_subsets_groups_and_repeats_get_their_rows_and_order(project):
    rows = [{"question": f"q{number}", "answer": 1, "part": "ab"[number]} for number in range(2)]
    quiz = {"name": "quiz", "path": project.jsonl("quiz.jsonl", rows).name, "group_by": "part", "repeats": 2, "k": [2]}
    said = {("a", 0): "1", ("a", 1): "2", ("b", 0): "3", ("b", 1): "4"}
    lines = [{"dataset": "quiz", "subset": own[0], "index": 0, "repeat": own[1], "response": said[own]} for own in said]
    model = {"name": "m", "backend": "recorded", "model": project.jsonl("replies.jsonl", lines).name}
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
    request = Request(
        SampleName("quiz", None, 0, 0),
        Preamble(examples=[[{"role": "user", "content": "Q: 1?"}, {"role": "assistant", "content": "A"}]]),
        [{"role": "user", "content": "Q: 2?"}],
        "ppl",
        ["A", "B"],
    )
    sample = Sample(index=0, preamble=request.preamble, question=request.question, reference="A")
    options = [Option(text=" A", logprob=-2.0, tokens=7), Option(text=" B", logprob=-1.0, tokens=7)]
    record, _ = likelihood_record(sample, Reply(prompt=as_text(request), options=options), "ppl")
    assert list(record) == ["in-context examples", "origin_prompt", "label: A", "label: B", "prediction", "gold"]
    assert (record["in-context examples"], record["prediction"]) == ("Q: 1? A\n\n", "B")
    assert record["label: B"] == {"testing input": "Q: 2? B", "prompt": "Q: 2? B", "PPL": 1.0, "BPB": 1.0}
    for letter in "AB":
        record[f"label: {letter}"]["prompt"] = f"Q: 1? A\nQ: 2? {letter}"
    assert RepliesByPrompt([record], "loglikelihood").take(request) is None
    taken = RepliesByPrompt([record], "ppl").take(request)
    assert [(own.logprob, own.tokens) for own in taken.options] == [(-2, 7), (-1, 7)]
