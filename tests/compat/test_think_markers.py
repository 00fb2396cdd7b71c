"""The markers of reasoning that a config gives to OpenCompass's postprocessor."""

import pytest

from airflow_compass.errors import InputError
from airflow_compass.opencompass.configs import load_config

HEADINGS = "think_start_token='## Thinking', think_end_token='## Final Response'"
MARKERS = {"start": "## Thinking", "end": "## Final Response"}
CONFIG = """
from opencompass.utils.text_postprocessors import extract_non_reasoning_content

def strip(**markers):
    return dict(type=extract_non_reasoning_content, **markers)

def model(abbr="m", **keys):
    return dict(type="OpenAISDK", abbr=abbr, path="m", **keys)

def dataset(abbr="quiz", **eval_cfg):
    return dict(
        type="CustomDataset",
        abbr=abbr,
        path="quiz.jsonl",
        reader_cfg=dict(input_columns=["question"], output_column="answer"),
        infer_cfg=dict(prompt_template=dict(type="PromptTemplate", template="{question}")),
        eval_cfg=eval_cfg,
    )

models, datasets = [model()], [dataset()]
"""


def load(project, lines):
    project.jsonl("quiz.jsonl", [{"question": "Capital of Peru?", "answer": "Lima"}])
    return load_config(project.write("eval.py", CONFIG + lines)).spec


@pytest.mark.parametrize(
    ("lines", "markers"),
    [
        (f"models = [model(pred_postprocessor=strip({HEADINGS}))]", MARKERS),
        (f"models = [model(pred_postprocessor=dict(type='extract-non-reasoning-content', {HEADINGS}))]", MARKERS),
        (f"datasets = [dataset(pred_postprocessor=strip({HEADINGS}))]", MARKERS),
        (f"datasets = [dataset(evaluator=dict(type='AccEvaluator', pred_postprocessor=strip({HEADINGS})))]", MARKERS),
        ("models = [model(pred_postprocessor=strip())]", None),
        ("models = [model(pred_postprocessor=strip(think_end_token='</think>'))]", None),
        ("models = [model(pred_postprocessor=strip(think_end_token='So:'))]", {"start": "<think>", "end": "So:"}),
        ("models = [model(pred_postprocessor=strip(think_start_token='', think_end_token='So:'))]", {"end": "So:"}),
        (
            r"models = [model(pred_postprocessor=strip(think_start_token=r'<\|a\|>', think_end_token='<|b|>'))]",
            {"start": "<|a|>", "end": "<|b|>"},
        ),
    ],
)
def test_they_become_the_models_markers(project, lines, markers):
    assert load(project, lines)["models"][0].get("reasoning") == markers


def test_a_judge_has_its_own(project):
    spec = load(project, f"judge_models = [model(pred_postprocessor=strip({HEADINGS}))]")
    assert (spec["judge"]["reasoning"], spec["models"][0].get("reasoning")) == (MARKERS, None)


def test_a_datasets_markers_reach_only_the_models_that_run_it(project):
    spec = load(
        project,
        f"""model_dataset_combinations = [
            dict(models=[model("a")], datasets=[dataset("one", pred_postprocessor=strip({HEADINGS}))]),
            dict(models=[model("b")], datasets=[dataset("two")]),
        ]""",
    )
    assert [model.get("reasoning") for model in spec["models"]] == [MARKERS, None]


@pytest.mark.parametrize(
    ("lines", "named"),
    [
        (r"models = [model(pred_postprocessor=strip(think_end_token=r'So:\s*'))]", "think_end_token"),
        ("models = [model(pred_postprocessor=strip(think_start_token=7))]", "think_start_token"),
        ("models = [model(pred_postprocessor=strip(think_end_token=''))]", "think_end_token"),
        ("models = [model(pred_postprocessor=strip(think_tag='So:'))]", "think_tag"),
        (f"models = [model(pred_postprocessor=dict({HEADINGS}))]", "think_start_token"),
        (
            f"models = [model(pred_postprocessor=strip({HEADINGS}))]\n"
            "datasets = [dataset(pred_postprocessor=strip(think_end_token='So:'))]",
            "think_end_token",
        ),
        (
            f"""model_dataset_combinations = [
                dict(models=models, datasets=[dataset("one", pred_postprocessor=strip({HEADINGS}))]),
                dict(models=models, datasets=[dataset("two")]),
            ]""",
            "think_end_token",
        ),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(project, lines, named):
    with pytest.raises(InputError, match=named):
        load(project, lines)
