"""Room to reason and the first look, for a model that runs in this process."""

import pytest

from airflow_compass.backends.local.codec import TokenCodec
from airflow_compass.backends.local.template_traits import TemplateTraits
from airflow_compass.datasets.dataset import Dataset
from airflow_compass.spec import Generation
from tests.support.scripted_models import CHATML_TOKENS, FAMILIES, chatml, save_scripted_model

SAMPLES = 60


@pytest.fixture
def capitals(project, monkeypatch):
    """A dataset whose default limit, of three tokens, is enough for the answer alone."""
    monkeypatch.setattr(Dataset, "suggested_generation", lambda self, chat: Generation(max_tokens=3))
    rows = [{"question": f"{number:02}. Peru?", "answer": "Lima"} for number in range(SAMPLES)]
    return {"name": "capitals", "path": project.jsonl("capitals.jsonl", rows).name, "prompt": "{question}"}


@pytest.fixture
def generated(monkeypatch):
    """The replies that the engine has finished."""
    replies = []
    decode = TokenCodec.generated_reply

    def decode_and_note(*arguments, **keywords):
        replies.append(decode(*arguments, **keywords))
        return replies[-1]

    monkeypatch.setattr(TokenCodec, "generated_reply", decode_and_note)
    return replies


def local(folder, **keys):
    return {"name": "local", "backend": "transformers", "model": folder, **keys}


@pytest.mark.parametrize(("family", "most_wasted"), [("think-opened-by-template", 0), ("think", 1), ("gpt-oss", 1)])
def test_a_local_model_gets_room_as_its_template_or_its_replies_show(project, capitals, generated, family, most_wasted):
    spec = {"models": [local(FAMILIES[family].save(project.folder / "model"))], "datasets": [capitals]}
    result = project.run(**spec)
    assert (result.row()["score"], result.row()["caveats"]) == (100, [])
    assert len(generated) <= SAMPLES + most_wasted

    generated.clear()
    assert (project.run(**spec).row()["score"], generated) == (100, [])


def test_the_room_ends_with_the_window_which_the_stop_names(project, capitals, generated):
    folder = FAMILIES["think-opened-by-template"].save(project.folder / "model")
    project.run(models=[local(folder)], datasets=[capitals | {"first": 1}])
    window = generated.pop().prompt_tokens + 3

    result = project.run(models=[local(folder, options={"max_length": window})], datasets=[capitals])
    assert result.status == 1
    assert "still reasoning after 3 tokens, where its window ends" in result.err
    assert len(generated) <= 24


def test_the_users_limit_stops_a_local_model_early(project, capitals, generated):
    model = local(FAMILIES["think"].save(project.folder / "model"), generation={"max_tokens": 2})
    result = project.run(models=[model], datasets=[capitals])
    assert result.status == 1
    assert "your max_tokens of 2" in result.err
    assert len(generated) <= 24


def test_a_local_model_that_says_nothing_gets_its_bad_score(project, capitals):
    arguments = {"reply": [""], "special_tokens": CHATML_TOKENS, "template": chatml(), "eos": "<|im_end|>"}
    folder = save_scripted_model(project.folder / "model", **arguments)
    row = project.run(models=[local(folder)], datasets=[capitals]).row()
    assert (row["score"], row["failed"]) == (0, 0)


def test_replies_that_an_earlier_release_asked_for_can_be_scored_again(project, capitals, generated, monkeypatch):
    spec = {
        "models": [local(FAMILIES["gpt-oss"].save(project.folder / "model"))],
        "datasets": [capitals | {"first": 1}],
    }
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(
            "airflow_compass.backends.local.base.find_template_traits", lambda *_, **__: TemplateTraits()
        )
        earlier_fingerprint = project.run(**spec).row()["fingerprint"]
    generated.clear()
    assert (project.run("-r", "--mode", "eval", **spec).row()["fingerprint"], generated) == (earlier_fingerprint, [])
    assert project.run(**spec).row()["fingerprint"] != earlier_fingerprint
