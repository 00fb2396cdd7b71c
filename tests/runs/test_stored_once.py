"""A prompt or an image is stored once, and is shown as it was sent."""

import base64
import gzip
import json
import random
import shutil

import pytest

from airflow_compass.backends.prompts import as_messages, as_text
from airflow_compass.errors import InputError
from airflow_compass.records import IMAGE_MARK, Preamble, Reply, Request, Sample, SampleName
from airflow_compass.results.reader import RunReader
from airflow_compass.spec.models import AddedText
from airflow_compass.store import find_run
from airflow_compass.store.packs import line_of, record_of
from airflow_compass.store.prompt_recipes import compact_for_request, restore_for_request, sample_texts
from airflow_compass.store.text_pieces import cut_into_pieces, join_pieces
from tests.support.project import png
from tests.support.servers import completion

RED, BLUE = png("red"), png("blue")


def noise(seed, characters):
    return base64.b64encode(random.Random(seed).randbytes(characters * 3 // 4)).decode()


def stored_bytes(work_dir):
    """The size of the work dir without OpenCompass's files. A file with several names counts once."""
    files = [path for path in work_dir.rglob("*") if not {"predictions", "results"} & set(path.parts)]
    return sum({path.stat().st_ino: path.stat().st_size for path in files if path.is_file()}.values())


def stored_replies(run):
    return b"".join(gzip.decompress(file.read_bytes()) for file in run.rglob("shards/*/replies.*"))


def message(role, content, **fields):
    return {"role": role, "content": content, **fields}


def long_request(question=None):
    examples = [[message("user", noise(number, 2000)), message("assistant", "A")] for number in range(3)]
    preamble = Preamble(system=[message("system", noise("s", 2000))], instruction=noise("i", 2000), examples=examples)
    question = question or f" \n{noise('a', 2000)}\r\n\n思考 {noise('b', 2000)}{IMAGE_MARK}{noise('c', 2000)}\n"
    return Request(SampleName("d", None, 0, 0), preamble, [message("user", question, images=["1.png"])])


def wrapped(messages, change):
    return "".join(f"<|{turn['role']}|>{change(turn['content'])}<|end|>" for turn in messages)


WORDINGS = {
    "messages": as_messages,
    "text": as_text,
    "dropped examples": lambda request: as_text(request, 2),
    "stripped": lambda request: wrapped(as_messages(request), str.strip),
    "other line breaks": lambda request: wrapped(as_messages(request), lambda text: text.replace("\r\n\n", "\n")),
    "image tokens": lambda request: wrapped(as_messages(request), lambda text: text.replace(IMAGE_MARK, "<image>")),
    "system text last": lambda request: wrapped(reversed(as_messages(request)), str),
}


@pytest.mark.parametrize("word", WORDINGS.values(), ids=WORDINGS)
def test_a_prompt_is_stored_short_and_comes_back_exactly(word):
    request = long_request()
    reply = Reply(prompt=word(request), text="yes")
    line = line_of(compact_for_request(reply, request))
    assert len(line) < 600
    assert line_of(restore_for_request(record_of(Reply, line), request)) == line_of(reply)


@pytest.mark.parametrize("prompt", ["short", noise("other", 2000), long_request().preamble.instruction + "\ud83d"])
def test_a_prompt_that_no_recipe_fits_is_kept_whole(prompt):
    reply = Reply(text="yes").model_copy(update={"prompt": prompt})
    assert compact_for_request(reply, long_request()) is reply


def test_a_recipe_never_gives_another_prompt():
    request = long_request(noise("a", 2000))
    stored = compact_for_request(Reply(prompt=as_text(request)), request)
    assert restore_for_request(stored, long_request(noise("b", 2000))) is None
    assert restore_for_request(stored, Request(request.name, Preamble(), request.question)) is None


def test_the_numbers_of_the_texts_are_a_stored_format():
    preamble = Preamble(
        system=[message("system", "a")], instruction="b", chat_instruction="c", examples=[[message("user", "d")]]
    )
    request = Request(SampleName("d", None, 0, 0), preamble, [message("user", "e")], method="ppl", contexts=["xfx"])
    line = b'{"prompt_recipe": {"pieces": [0, 1, 2, 3, 4, [5, 1, 2], "g"], "checksum": 824863398}}'
    assert restore_for_request(record_of(Reply, line), request).prompt == "abcdefg"

    later_turns = [[message("user", "h")]]
    sample = Sample(index=0, preamble=preamble, question=request.question, contexts=["f"], later_turns=later_turns)
    assert sample_texts(sample, AddedText(system="i", before="j", after="k"), [Reply(text="g")]) == list("abcdefghijk")


def test_any_text_comes_back_from_its_pieces():
    generator = random.Random(0)
    for _ in range(500):
        sources = ["".join(generator.choices(["a" * 9, "b", " ", "\n"], k=generator.randrange(30))) for _ in range(4)]
        parts = generator.choices([*sources, "<end>"], k=generator.randrange(6))
        text = "".join(part[generator.choice([0, 0, 3]) :] for part in parts)
        assert join_pieces(cut_into_pieces(text, sources), sources) == text


def sent_prompts(server):
    return {json.dumps(call.body["messages"]) for call in server.calls}


@pytest.mark.parametrize(
    ("model_keys", "dataset_keys"),
    [
        ({}, {"repeats": 4, "generation": {"temperature": 1}}),
        ({"add": {"system": noise("s", 40_000), "before": "Read: "}}, {"shots": 1}),
        ({"options": {"one_message": True}}, {"instruction": "Be brief."}),
        ({}, {"choices": "options", "answer": "letter", "scorer": {"choice": {"circular": True}}}),
        ({}, {"scorer": {"judge": {"prompt": "Is {response} a good reply to {question}?"}}}),
    ],
    ids=["repeats", "add", "one message", "rotations", "judge"],
)
def test_a_work_dir_holds_each_prompt_once(project, scripted, model_keys, dataset_keys):
    rows = [{"question": f"{noise(number, 100_000)}\nWhich?", "answer": "yes"} for number in range(6)]
    if "choices" in dataset_keys:
        rows = [{"question": row["question"], "options": ["x", "y", "z"], "letter": "A"} for row in rows]
    server, judge = scripted(lambda _: completion("A")), scripted(lambda _: completion("Grade: A"))
    spec = {
        "models": [server.model(name, revision=name, **model_keys) for name in ("a", "b")],
        "datasets": [{"name": "long", "path": project.jsonl("long.jsonl", rows).name, **dataset_keys}],
        "judge": judge.model("judge"),
    }
    first = project.run(**spec)
    assert first.status == 0, first.err
    assert len(stored_replies(first.folder)) < 50_000
    if "shots" not in dataset_keys:
        assert stored_bytes(project.work_dir) < 600_000
    samples = project.samples()
    assert {json.dumps(sample["prompt"]) for sample in samples} == sent_prompts(server)

    calls = len(server.calls)
    second = project.run(**spec)
    assert len(server.calls) == calls
    assert next(second.folder.rglob("samples/*/*")).samefile(next(first.folder.rglob("samples/*/*")))
    shutil.rmtree(first.folder)
    shutil.rmtree(project.work_dir / ".cache")
    assert [sample["prompt"] for sample in project.samples()] == [sample["prompt"] for sample in samples]


def test_each_turn_of_a_conversation_keeps_its_prompt(project, scripted):
    server = scripted(lambda call: completion(noise(len(call.body["messages"]), 3000)))
    rows = [{"turns": [noise(turn, 3000) for turn in "abc"], "answer": "yes"}]
    dataset = {"name": "talk", "path": project.jsonl("talk.jsonl", rows).name, "messages": "turns", "scorer": "exact"}
    run = project.run(models=[server.model()], datasets=[dataset]).folder
    [result] = RunReader(find_run(str(run))).samples()
    assert [turn.prompt for turn in result.reply.turns] == [call.body["messages"] for call in server.calls]
    assert len(stored_replies(run)) < 4 * 3000


def test_a_scorer_gets_the_whole_row_that_a_long_question_repeats(project):
    row = {"question": f" {noise(0, 50_000)}\n", "notes": [noise(1, 500)], "answer": "yes"}
    project.write("checks.py", f"def same(reply, reference, row):\n    return row == {row!r}\n")
    dataset = {"name": "quiz", "path": project.jsonl("quiz.jsonl", [row]).name, "scorer": "checks.py:same"}
    result = project.run(models=[project.recorded(["yes"])], datasets=[dataset | {"prompt": "Say {question} now"}])
    assert result.row()["score"] == 100
    assert next(result.folder.rglob("samples/*/*")).stat().st_size < 50_000


def test_a_local_models_prompt_is_its_templates_text(project):
    from tests.support import tiny

    template = tiny.TEMPLATE.replace("message.content", "message.content | trim")
    model = {"name": "tiny", "backend": "transformers", "chat": True}
    model["model"] = tiny.save_model(project.folder / "tiny", template=template)
    question = noise(0, 400)
    dataset = {"name": "long", "path": project.jsonl("long.jsonl", [{"question": question, "answer": "A"}]).name}
    dataset |= {"prompt": " {question}\n", "generation": {"max_tokens": 2}}
    run = project.run(models=[model], datasets=[dataset]).folder
    assert project.samples()[0]["prompt"] == f"<s>user: {question}</s>\nassistant:\n"
    assert question[:50].encode() not in stored_replies(run)


@pytest.fixture
def pictures(project, scripted):
    """The spec of a run with two images."""
    rows = [{"question": "Which?", "image": base64.b64encode(image).decode(), "answer": "red"} for image in (RED, BLUE)]
    dataset = {"name": "pictures", "path": project.jsonl("pictures.jsonl", rows).name}
    return {"models": [scripted(lambda _: completion("red")).model()], "datasets": [dataset]}


def test_runs_share_an_image_and_each_still_opens_alone(project, pictures):
    project.run(**pictures)
    pictures["datasets"][0]["prompt"] = "Look: {question}"
    # With --reuse, the new run is planned in a draft folder.
    last = project.run("--reuse", **pictures).folder
    images = list(project.work_dir.rglob("*.png"))
    assert (len(images), len({image.stat().st_ino for image in images})) == (4, 2)

    moved = last.rename(project.folder / last.name)
    shutil.rmtree(project.work_dir)
    [file] = project.samples(run=moved)[0]["images"]
    assert (moved / "images" / file.rpartition("/")[2]).read_bytes() == RED


def test_a_damaged_image_is_named_and_is_not_passed_on(project, pictures):
    first = find_run(str(project.run(**pictures).folder))
    damaged = next(file for file in project.work_dir.rglob("*.png") if file.read_bytes() == RED)
    damaged.write_bytes(RED[:-1] + b"x")
    with pytest.raises(InputError, match=f"{damaged} is damaged"):
        first.images.read(damaged.name)
    assert (project.run(**pictures).folder / "images" / damaged.name).read_bytes() == RED
    project.run("--reuse", first.name, **pictures)
    assert damaged.read_bytes() == RED
