"""No gate compares a chat model with one that is only taken for a base model."""

import pytest

from tests.support import tiny


@pytest.fixture
def run(project):
    """Return a function that runs a gate on the first of these models, each in the folder `chat` or `bare`."""
    tiny.save_model(project.folder / "chat", template=tiny.TEMPLATE)
    tiny.save_model(project.folder / "bare")

    def run(*models, flags=(), **gate):
        common = {"backend": "transformers"}
        named = [{"name": name, **common, **model} for name, model in zip(("new", "prod"), models, strict=False)]
        return project.run(*flags, models=named, datasets=[quiz(project)], gates=[{"model": "new", **gate}])

    return run


def quiz(project):
    project.write("quiz.csv", "question,A,B,answer\nsky?,blue,seven,A\nfoot?,1,2,B\n")
    return {"name": "quiz", "path": "quiz.csv", "method": "loglikelihood"}


@pytest.mark.parametrize(("new", "prod", "guessed"), [("bare", "chat", "new"), ("chat", "bare", "prod")])
def test_in_one_spec_chat_must_be_written_for_the_model_without_a_template(run, new, prod, guessed):
    models = {"new": {"model": new}, "prod": {"model": prod}}
    result = run(*models.values(), baseline="prod", max_drop=100)
    assert result.status == 2
    assert f"write chat: false for {guessed}" in result.err
    models[guessed]["chat"] = False
    assert run(*models.values(), baseline="prod", max_drop=100).status == 0


def test_two_base_models_need_no_setting(run):
    assert run({"model": "bare"}, {"model": "bare"}, baseline="prod", max_drop=100).status == 0


@pytest.mark.parametrize("is_pinned", [True, False])
@pytest.mark.parametrize(("earlier", "now", "chat"), [("chat", "bare", False), ("bare", "chat", True)])
def test_a_baseline_of_an_earlier_run_counts_too(run, is_pinned, earlier, now, chat):
    first = run({"model": earlier}, min_score=0)
    baseline = {"run": first.folder.name} if is_pinned else {"last_passed": True}
    result = run({"model": now}, baseline=baseline, max_drop=100)
    assert result.status == 2
    assert f"write chat: {str(chat).lower()} for new" in result.err
    assert run({"model": now}, flags=["--dry-run"], baseline=baseline, max_drop=100).status == 2
    assert run({"model": now, "chat": chat}, baseline=baseline, max_drop=100).status == 0
