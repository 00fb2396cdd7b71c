"""How `compass run` reads its flags: what it refuses, what it warns of, and the types that it gives to values."""

import argparse

import pytest

from airflow_compass.cli.run.flags import add_flags
from tests.cli.lab import CSV_HEADER, QUIZ, SUMS, SUMS_ROW, TINY_MODEL


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("", "Give a CONFIG, --datasets or --custom-dataset-path"),
        ("--datasets sums", "Give a CONFIG, --models or --hf-path"),
        ("--models addder --datasets sums", "Did you mean 'adder'"),
        (f"{SUMS} -m eval", "Add -r (--reuse) or --read-from-station"),
        (f"{SUMS} -m viz -r", "needs an earlier run"),
        (f"{SUMS} -r 20200101_000000", "holds no run '20200101_000000'"),
        (f"{SUMS} --slurm", "--slurm needs a partition"),
        (f"{SUMS} --slurm -p gpu --dlc", "not allowed with argument --slurm"),
        (f"{SUMS} --read-from-station", "needs --station-path"),
        (f"{SUMS} --read-from-station -sp nowhere", "The station cannot be found"),
        (f"{SUMS} --station-overwrite", "needs --station-path"),
        (f"{SUMS} --max-num-workers 0", "at least 1"),
        (f"{SUMS} --max-num", "expected one argument"),
        (f"{QUIZ} --custom-dataset-meta-path polit.json", "polite.json?"),
        (f"{QUIZ} --custom-dataset-data-type qa --custom-dataset-infer-method ppl", "a qa dataset has none"),
        (f"{QUIZ} --custom-dataset-infer-method ppl", "gives no likelihoods"),
        ("--models adder --custom-dataset-path sums.jsonl --custom-dataset-data-type mcq", "needs the columns A and B"),
        (f"{TINY_MODEL} --model-kwargs trust_remote_code", "expected KEY=VALUE"),
        (f"{TINY_MODEL} --model-kwargs subfolder=old", "would choose other files"),
        (f"{TINY_MODEL} --generation-kwargs num_beams=4", "num_beams=4 is not supported"),
        (f"{TINY_MODEL} --model-kwargs token=abcd", "Set HF_TOKEN"),
        (f"{TINY_MODEL} --peft-kwargs subfolder=later", "needs --peft-path"),
    ],
)
def test_a_mistake_is_named_before_any_request(lab, command, message):
    result = lab.run(command)
    assert (result.status, result.calls) == (2, [])
    assert message in result.err


@pytest.mark.parametrize(
    ("command", "warning"),
    [
        ("config.py --datasets many --hf-path x", "--datasets, --hf-path: no effect beside the config"),
        (f"{SUMS} --max-out-len 3", "--max-out-len: no effect beside --models"),
        (f"{SUMS} --custom-dataset-path x.csv", "--custom-dataset-path: no effect beside --datasets"),
        (f"{SUMS} -p gpu --retry 0", "--partition, --retry: no effect on the local runner"),
        (f"{SUMS} --max-workers-per-gpu 2", "no effect with one worker"),
        (f"{SUMS} --lark", "no effect without a lark_bot_url"),
        (f"{SUMS} -a vllm", "stays on the openai backend"),
    ],
)
def test_a_flag_that_cannot_apply_is_ignored_with_a_warning(lab, command, warning):
    result = lab.run(command)
    assert result.status == 0
    assert result.csv == [CSV_HEADER, SUMS_ROW]
    assert warning in result.err


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("3", 3),
        ("1e-3", 0.001),
        ("FALSE", False),
        ("None", None),
        ("torch.float16", "torch.float16"),
        ("a,2", ["a", 2]),
        ("[a]", ["a"]),
        ("[(1,2),[3]]", [[1, 2], [3]]),
        ("'1,2'", "1,2"),
        ("x=y", "x=y"),
    ],
)
def test_the_value_of_a_keyword_argument_gets_its_type(text, value):
    parser = argparse.ArgumentParser()
    add_flags(parser)
    arguments = parser.parse_args(["--model-kw", f"key={text}"])
    # Unlike the values themselves, their repr tells 3 from 3.0, and False from 0.
    assert repr(arguments.model_kwargs) == repr([("key", value)])
