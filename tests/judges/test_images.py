"""Datasets with images."""

import base64
import hashlib
import json
import re

import pytest

from airflow_compass.datasets import Hub, Row
from tests.support.project import files_holding, png
from tests.support.servers import Response

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
RED, BLUE = png("red"), png("blue")


def images_in(messages):
    parts = [part for message in messages if isinstance(message["content"], list) for part in message["content"]]
    return [base64.b64decode(part["image_url"]["url"].partition(",")[2]) for part in parts if "image_url" in part]


def name_colour(messages):
    return {RED: "red", BLUE: "blue"}[images_in(messages)[-1]]


def encoded(image):
    return base64.b64encode(image).decode()


def pictures(project, sources, answer="red", **keys):
    rows = [{"question": "Which colour?", "image": source, "answer": answer} for source in sources]
    return {"name": "pictures", "path": f"data/{project.jsonl('data/pictures.jsonl', rows).name}", **keys}


def test_an_image_is_its_content_however_it_is_given(project, chat, scripted):
    project.write("data/red.png", RED)
    sources = [
        "red.png",
        scripted(None, listing=Response(RED)).url,
        encoded(RED),
        f"data:image/png;base64,{encoded(RED)}",
    ]
    server = chat(name_colour)
    spec = {"models": [server.model()], "datasets": [pictures(project, sources)]}
    assert (project.run(**spec).row()["score"], len(server.calls)) == (100, 1)
    [stored] = project.work_dir.rglob("*.png")
    assert (stored.read_bytes(), project.samples()[0]["images"]) == (RED, [str(stored)])
    assert not files_holding(encoded(RED), project.work_dir)
    project.write("data/red.png", BLUE)
    assert (project.run(**spec).row()["score"], len(server.calls)) == (75, 2)


def test_an_image_stands_where_the_prompt_names_it_and_examples_have_theirs(project, chat):
    server = chat(name_colour)
    dataset = pictures(project, [encoded(RED), encoded(BLUE)], prompt="Look: {image} {question}", shots=1, first=1)
    project.run(models=[server.model()], datasets=[dataset])
    messages = server.calls[0].body["messages"]
    assert [part.get("text") for part in messages[-1]["content"]] == ["Look: ", None, " Which colour?"]
    assert images_in(messages) == [BLUE, RED]


@pytest.mark.parametrize(
    ("source", "model", "message"),
    [
        ("gone.png", {}, "line 1: cannot read the image"),
        ("pictures.jsonl", {}, "line 1: pictures.jsonl is no PNG, JPEG"),
        (encoded(RED)[:-3], {}, "line 1: an image's base64 is damaged"),
        (encoded(RED), {"chat": False}, "which this model cannot be shown"),
    ],
    ids=["missing", "no image", "cut", "text model"],
)
def test_no_question_is_asked_without_its_image(project, chat, source, model, message):
    server = chat(name_colour)
    result = project.run(models=[server.model(**model)], datasets=[pictures(project, [source])])
    assert (result.status, server.calls) == (2, []), result.err
    assert message in result.err


def grade_by_colour(messages):
    return "Grade: A" if name_colour(messages) == "red" else "Grade: B"


@pytest.mark.parametrize(
    "scorer",
    [
        {"judge": {"rubric": "It names the colour."}},
        {"judge": {"prompt": "Is {response} a good reply to {question}?"}},
        {"cascade": [{"exact": {}}, {"judge": {"rubric": "It names the colour."}}]},
    ],
    ids=["built-in prompt", "own prompt", "cascade"],
)
def test_a_judge_sees_the_images_and_each_gets_its_own_verdict(project, chat, scorer):
    judge = chat(grade_by_colour)
    dataset = pictures(project, [encoded(RED), encoded(BLUE)], answer="-", scorer=scorer)
    result = project.run(models=[chat(lambda _: "red").model()], datasets=[dataset], judge=judge.model("judge"))
    assert (result.row()["score"], len(judge.calls)) == (50, 2)


def test_a_pairwise_judge_sees_the_images(project, chat):
    judge = chat(lambda _: "Verdict: tie")
    dataset = pictures(project, [encoded(BLUE)], answer="blue", scorer="pairwise")
    project.run(models=[chat(lambda _: "red").model()], datasets=[dataset], judge=judge.model("judge"))
    assert [images_in(call.body["messages"]) for call in judge.calls] == [[BLUE], [BLUE]]


def test_a_judge_that_reads_no_images_is_refused_unless_it_is_not_shown_the_question(project, chat, scripted):
    model = chat(lambda _: "red")
    judge = scripted(lambda _: Response({"choices": [{"text": "Grade: A", "finish_reason": "stop"}]}))
    spec = {"models": [model.model()], "judge": judge.model("judge", chat=False)}
    result = project.run(datasets=[pictures(project, [encoded(RED)], scorer="judge")], **spec)
    assert (result.status, model.calls) == (2, [])
    assert "has images, which the judge" in result.err

    scorer = {"judge": {"prompt": "Does {response} mean {reference}?"}}
    assert project.run(datasets=[pictures(project, [encoded(RED)], scorer=scorer)], **spec).row()["score"] == 100


def test_vlmevalkits_rotations_must_all_be_right(project, chat):
    lines = [
        ("index", "question", "hint", "A", "B", "C", "answer", "category", "image"),
        (1, "Colour?", "Look.", "red", "blue", "", "A", "easy", encoded(RED)),
        (2, "And this?", "", "red", "blue", "green", "B", "hard", encoded(BLUE)),
        (1000001, "Colour?", "Look.", "blue", "red", "", "B", "easy", 1),
        (1000002, "And this?", "", "blue", "green", "red", "A", "hard", 2),
        (2000002, "And this?", "", "green", "red", "blue", "C", "hard", 2),
    ]
    project.write("bench.tsv", "".join("\t".join(map(str, line)) + "\n" for line in lines))

    def right_unless_it_is_c(messages):
        return re.search(rf"(\w)\. {name_colour(messages)}", json.dumps(messages))[1].replace("C", "A")

    server = chat(right_unless_it_is_c)
    result = project.run(
        models=[server.model()], datasets=[{"name": "bench", "path": "bench.tsv", "group_by": "category"}]
    )
    assert (result.row()["metric"], result.row()["samples"], len(server.calls)) == ("circular_accuracy", 2, 5)
    assert [result.row(subset=subset)["score"] for subset in (None, "easy", "hard")] == [50, 100, 0]
    assert sum("Hint: Look." in str(call.body) for call in server.calls) == 2


def test_the_sample_browser_shows_images_turns_and_the_judge(project, chat):
    from fastapi.testclient import TestClient

    from airflow_compass.leaderboard.database import Database
    from airflow_compass.leaderboard.indexing import sync
    from airflow_compass.leaderboard.run_identity import run_id
    from airflow_compass.leaderboard.web import anyone, create_app
    from airflow_compass.store import find_run

    project.jsonl("talk.jsonl", [{"turns": ["Colour?", "<b>Sure?"], "image": encoded(RED), "answer": ["red", "red"]}])
    dataset = {"name": "talk", "path": "talk.jsonl", "messages": "turns", "scorer": "judge"}
    judge = chat(lambda _: "<i>Fine.\nGrade: A").model(name="judge")
    result = project.run(models=[chat(name_colour).model()], datasets=[dataset], judge=judge)
    database = Database.in_folder(project.folder)
    sync(database, [str(project.work_dir)])
    client = TestClient(create_app(lambda: (database, []), anyone))
    page = client.get("/samples", params={"run": run_id(find_run(str(result.folder)))}).text
    expected = (f'src="data:image/png;base64,{encoded(RED)}"', "Turn 2, score 1", "&lt;b&gt;Sure?", "&lt;i&gt;Fine.")
    assert [part for part in expected if part not in page] == []


def test_math_visions_images_reach_an_api_byte_for_byte(project, chat, data_dir):
    folder = data_dir / "mathllm/MATH-V"
    rows = [json.loads(line) for line in (folder / "data/testmini.jsonl").read_text().splitlines()[:40]]
    answers = {hashlib.sha256((folder / row["image"]).read_bytes()).digest(): row["answer"] for row in rows}
    server = chat(lambda messages: f"\\boxed{{{answers[hashlib.sha256(*images_in(messages)).digest()]}}}")
    result = project.run(models=[server.model()], datasets=[{"name": "math_vision_mini", "first": 40}])
    assert (result.row()["score"], len(server.calls), len(list(result.folder.glob("images/*.jpeg")))) == (100, 40, 40)


def test_mathvista_reads_its_real_rows(project, data_dir, monkeypatch):
    rows = json.loads((data_dir / "lupantech/MathVista/results/llava/output_llava_llama_2_13b.json").read_text())
    published = [Row(row | {"decoded_image": {"bytes": encoded(RED)}}, "hub", pid) for pid, row in rows.items()]
    monkeypatch.setattr(Hub, "rows", lambda *_: published)
    result = project.compass("datasets", "check", "mathvista")
    assert result.status == 0, result.out + result.err
    assert "1000" in result.out


@pytest.mark.slow
def test_a_real_vision_model_answers_as_transformers_own_generate_does(project, data_dir):
    import transformers
    from PIL import Image

    project.write("data/red.png", RED)
    project.write("data/blue.png", BLUE)
    # One tile for an image in place of up to seventeen, which would take a CPU a minute each.
    processor = transformers.AutoProcessor.from_pretrained(SMOLVLM, do_image_splitting=False)
    processor.save_pretrained(project.folder / "processor")
    model = {"name": "vlm", "backend": "transformers", "model": SMOLVLM, "tokenizer": "./processor"}
    datasets = [project.sums(1), pictures(project, ["red.png", "blue.png"]), {"name": "math_vision_mini", "first": 1}]
    assert project.run(models=[model | {"generation": {"max_tokens": 8}}], datasets=datasets).status == 0
    _, red, blue, figure = project.samples()
    assert "red" in red["response"].lower()
    assert "blue" in blue["response"].lower()

    inputs = processor(text=figure["prompt"], images=[Image.open(figure["images"][0])], return_tensors="pt")
    reference = transformers.AutoModelForImageTextToText.from_pretrained(SMOLVLM, dtype="float32")
    tokens = reference.generate(**inputs, max_new_tokens=8, do_sample=False)[0, inputs["input_ids"].shape[1] :]
    assert figure["response"] == processor.decode(tokens, skip_special_tokens=True)
