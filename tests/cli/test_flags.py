"""Each of OpenCompass's flags: the same command without it and with it, and what differs."""

import argparse
import json
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pytest
import yaml

from airflow_compass.cli.run.flags import add_flags
from tests.cli.lab import BY_NAME, Ran

ANY = object()
QUIZ = "--models adder --custom-dataset-path quiz.v2.csv"
HF = "--hf-path models/tiny --custom-dataset-path sums.jsonl"
SHORT = f"{HF} --max-out-len 6"
SLURM = f"{BY_NAME} --slurm -p gpu"


@dataclass(frozen=True)
class Case:
    flags: str
    observe: Callable[[Ran], Any]
    without: Any
    given: Any
    base: str = BY_NAME
    earlier: str | None = None
    """A command that runs first."""


class Changed:
    """Equal to anything but what was seen without the flag."""


def asked(ran):
    return len(ran.calls)


def prompt(ran):
    return ran.calls and min(call.body["messages"][-1]["content"] for call in ran.calls)


def replies(ran):
    return [record["prediction"] for record in ran.json("predictions/*/*.json").values()]


def reply_tokens(ran):
    return {record["res_length"] for record in ran.json("predictions/*/*.json").values()}


def model(ran):
    return yaml.safe_load(ran.out.partition("\n\n")[0])["models"][0]


def processes(ran, where=""):
    return len(set(re.findall(rf"process \d+{where}", ran.err)))


def kinds(ran):
    return [name for name in ("predictions", "results", "summary") if ran.files(f"{name}/*")]


def stationed(ran):
    file = ran.lab.folder / "station/sums/adder.json"
    return file.exists() and json.loads(file.read_bytes())["results"]["accuracy"]


def submitted(ran):
    """The options of each job, as the stand-in for srun got them."""
    file = ran.lab.folder / "srun.txt"
    lines = file.read_text().splitlines() if file.exists() else []
    file.unlink(missing_ok=True)
    return [" ".join(re.findall(r"--(?:partition|qos|quotatype|gres)=\S+", line)) for line in lines]


def missing_file(ran):
    return re.search(r"settings cannot be found at \S*?([^/]+/[^/]+cfg)\.|$", ran.err)[1]


def lark_titles(ran):
    contents = [call.body["content"] for call in ran.lab.lark.calls]
    return [own["post"]["zh_cn"]["title"] if "post" in own else own["text"].split()[0] for own in contents]


def dumped(ran):
    file = ran.lab.folder / "prompts/adder/sums.jsonl"
    return asked(ran), file.exists() and json.loads(file.read_text().splitlines()[0])


def loops(ran):
    found = ran.files("summary/repeat_analysis_*") and ran.json("summary/repeat_analysis_*")["abnormal_samples"]
    return asked(ran), found and {rule: [own["sample_id"] for own in samples] for rule, samples in found.items()}


HEAD, SUMS = "dataset,metric,mode,adder", "sums,accuracy,gen,75.00"
ALL = ["predictions", "results", "summary"]
LOOPS = "--models adder --datasets loops"
LOOPED = {"repeat_pattern": ["3"], "gzip_high_compression": ["3"]}
MESSAGE = {"message": [{"role": "HUMAN", "prompt": "What is 0 + 1?"}], "gold": "1"}
TITLES = ["default:", "infer: 1 of 1 shards are done", "eval: 1 of 1 shards are done", "dataset"]
THREE_RUNS = "sums,accuracy (3 runs average),gen,75.00"
# fmt: off
CASES = [
    Case("config.py", lambda ran: ran.csv[0], "dataset,metric,mode,second", HEAD, "--models second --datasets sums"),
    Case("--help", lambda ran: (asked(ran), "--max-num-workers" in ran.out), (4, False), (0, True)),
    Case("--models adder SEC*", lambda ran: ran.csv, [HEAD, SUMS], [f"{HEAD},second", f"{SUMS},0.00"]),
    Case("--datasets sums many", lambda ran: ran.csv[1:], [SUMS], [SUMS, "many,accuracy,gen,100.00"]),
    Case("--summarizer brief", lambda ran: ran.csv[1:], [SUMS], ["twice,naive_average,gen,150.00"]),
    Case("--config-dir elsewhere", lambda ran: list(ran.plan["models"]), ["adder"], ["other"], QUIZ),
    Case("--mode infer", kinds, ALL, ["predictions"]),
    Case("-m eval", kinds, ["predictions"], ALL, f"{BY_NAME} -r -m infer", f"{BY_NAME} -m infer"),
    Case("--reuse", asked, 4, 0, earlier=BY_NAME),
    Case("--work-dir there", lambda ran: ran.folder.parent.name, "default", "there"),
    Case("--debug", lambda ran: ("Traceback" in ran.err, ran.files("logs/*/*/*")),
         (False, ["logs/eval/adder/poisoned.out", "logs/infer/adder/poisoned.out"]), (True, []),
         "--models adder --datasets poisoned"),
    Case("--dry-run", lambda ran: (asked(ran), "Shard adder / sums / 1 of 1" in ran.err), (4, False), (0, True)),
    Case("--config-verbose", lambda ran: ran.out.startswith("models:") and model(ran)["backend"], False, "openai"),
    Case("--lark", lark_titles, [], TITLES, "config.py"),
    Case("--max-num-workers 2", lambda ran: (processes(ran), ran.files("predictions/*/*")),
         (0, ["predictions/adder/many.json"]), (2, ["predictions/adder/many_0.json", "predictions/adder/many_1.json"]),
         "--models adder --datasets many"),
    Case("--max-workers-per-gpu 2", lambda ran: processes(ran, " on GPU 7"), 1, 2,
         "on_gpu.yaml --max-num-workers 2"),
    Case("--slurm", submitted, [], ["--partition=gpu"] * 3, f"{BY_NAME} -p gpu"),
    Case("--partition big", submitted, ["--partition=small"], ["--partition=big"], "on_slurm.py"),
    Case("--quotatype spot", submitted, ["--partition=small"], ["--partition=small --quotatype=spot"], "on_slurm.py"),
    Case("--qos high", submitted, ["--partition=small"], ["--partition=small --qos=high"], "on_slurm.py"),
    Case("--retry 1", lambda ran: len(submitted(ran)), 3, 2, SLURM),
    Case("--dlc", missing_file, None, "home/.aliyun.cfg"),
    Case("--aliyun-cfg ~/mine.cfg", missing_file, "home/.aliyun.cfg", "home/mine.cfg", f"{BY_NAME} --dlc"),
    Case("--dump-eval-details FALSE", lambda ran: list(ran.json("results/*/*")), ["accuracy", "details"], ["accuracy"]),
    Case("--dump-res-length", lambda ran: (ran.first.get("res_length"), ran.first.get("all_input_length")),
         (None, None), (5, 10)),
    Case("--dump-only-message-path prompts", dumped, (4, False), (0, MESSAGE)),
    Case("--dump-extract-rate", lambda ran: ran.csv[2:], [], ["mute,extract_rate,gen,75.00"],
         "--models adder --datasets mute"),
    Case("--analysis-repeat", loops, (4, []), (4, LOOPED), LOOPS),
    Case("--analysis-repeat", loops, (0, []), (0, LOOPED), "-r -m viz", LOOPS),
    Case("--dataset-num-runs 3", lambda ran: (asked(ran), ran.csv[1], "sums,G-Pass@3_0.0,gen,75.00" in ran.csv),
         (4, SUMS, False), (12, THREE_RUNS, True)),
    Case("--custom-dataset-path quiz.v2.csv", lambda ran: ran.csv[1], SUMS, "quiz,accuracy,gen,100.00",
         "--models adder --custom-dataset-path sums.jsonl"),
    Case("--custom-dataset-meta-path polite.json", lambda ran: prompt(ran).split()[0], "Question:", "Please:", QUIZ),
    Case("--custom-dataset-data-type qa", prompt, "Question: What is 3 + 4?\nA. 7\nB. 8", "What is 3 + 4?", QUIZ),
    Case("--station-path station", stationed, False, 75),
    Case("--read-from-station", lambda ran: (asked(ran), ran.csv), (4, [HEAD, SUMS]), (0, [HEAD, SUMS]),
         "pinned.py -sp station", "pinned.py -sp station -w theirs"),
    Case("--station-overwrite", stationed, 100, 75, f"{BY_NAME} -sp station", "three_sums.py -sp station"),
]
LOCAL_CASES = [
    Case("--hf-path models/other", lambda ran: ran.csv[0][-8:], ",tiny_hf", "other_hf", SHORT),
    Case("--hf-type base", lambda ran: ran.first["origin_prompt"], MESSAGE["message"], "What is 0 + 1?", SHORT),
    Case("--tokenizer-path models/retemplated", replies, ANY, Changed, SHORT),
    Case("--tokenizer-kwargs chat_template=sky{{messages[0].content}}", replies, ANY, Changed, SHORT),
    Case("--peft-path models/adapters", replies, ANY, Changed, SHORT),
    Case("--peft-kwargs subfolder=later", replies, ANY, Changed, f"{SHORT} --peft-path models/adapters"),
    Case("--model-kwargs torch_dtype=torch.bfloat16", lambda ran: re.search(r"loaded on cpu in (\w+)", ran.err)[1],
         "float32", "bfloat16", SHORT),
    Case("--model-kwargs rms_norm_eps=1e2", replies, ANY, Changed, SHORT),
    Case("--generation-kwargs do_sample=True temperature=5 top_k=50", replies, ANY, Changed, SHORT),
    Case("--generation-kwargs repetition_penalty=0.2", replies, ANY, Changed, SHORT),
    Case("--max-seq-len 12", lambda ran: (ran.status, "window of 12 tokens" in ran.err), (0, False), (1, True), SHORT),
    Case("--max-out-len 3", reply_tokens, {256}, {3}, f"{HF} --dump-res-length --min-out-len 300"),
    Case("--min-out-len 4", reply_tokens, {1}, {5}, f"{SHORT} --hf-path models/silent --dump-res-length"),
    Case("--batch-size 2", lambda ran: ran.plan["models"]["tiny_hf"]["spec"]["options"]["batch_size"], 8, 2, SHORT),
    Case("--hf-num-gpus 2", submitted, ["--partition=gpu --gres=gpu:1"], ["--partition=gpu --gres=gpu:2"],
         f"{SHORT} --slurm -p gpu --retry 0"),
    Case("--pad-token-id 0", lambda ran: (ran.status, "no prompt is padded" in ran.err), (0, False), (0, True), SHORT),
    Case("--stop-words o e", lambda ran: bool(re.search("[oe]", "".join(replies(ran)))), True, False,
         f"{HF} --max-out-len 30"),
    Case("--custom-dataset-infer-method ppl", lambda ran: ran.csv[1].split(",")[2], "gen", "ppl",
         f"{SHORT} --hf-type base --custom-dataset-path quiz.v2.csv"),
    Case("--accelerator vllm", lambda ran: (model(ran)["name"], model(ran)["backend"]),
         ("tiny_hf", "transformers"), ("tiny_hf-vllm", "vllm"), f"{SHORT} --dry-run --config-verbose"),
    Case("-a lmdeploy", lambda ran: (model(ran)["name"], model(ran)["backend"]),
         ("half-hf", "transformers"), ("half-lmdeploy", "lmdeploy"), "local.py --dry-run --config-verbose"),
]
ERRORS = [
    ("", "Give a CONFIG, --datasets or --custom-dataset-path"),
    ("--datasets sums", "Give a CONFIG, --models or --hf-path"),
    ("--models addder --datasets sums", "Did you mean 'adder'"),
    (f"{BY_NAME} --num-gpus 1", "use --hf-num-gpus"),
    (f"{BY_NAME} -m eval", "Add -r (--reuse) or --read-from-station"),
    (f"{BY_NAME} -m viz -r", "needs an earlier run"),
    (f"{BY_NAME} -r 20200101_000000", "holds no run '20200101_000000'"),
    (f"{BY_NAME} --slurm", "--slurm needs a partition"),
    (f"{SLURM} --dlc", "not allowed with argument --slurm"),
    (f"{BY_NAME} --read-from-station", "needs --station-path"),
    (f"{BY_NAME} --read-from-station -sp nowhere", "The station cannot be found"),
    (f"{BY_NAME} --station-overwrite", "needs --station-path"),
    (f"{BY_NAME} --max-num-workers 0", "at least 1"),
    (f"{BY_NAME} --max-num", "expected one argument"),
    (f"{QUIZ} --custom-dataset-meta-path polit.json", "polite.json?"),
    (f"{QUIZ} --custom-dataset-data-type qa --custom-dataset-infer-method ppl", "a qa dataset has none"),
    (f"{QUIZ} --custom-dataset-infer-method ppl", "gives no likelihoods"),
    ("--models adder --custom-dataset-path sums.jsonl --custom-dataset-data-type mcq", "needs the columns A and B"),
    (f"{HF} --model-kwargs trust_remote_code", "expected KEY=VALUE"),
    (f"{HF} --model-kwargs subfolder=old", "would choose other files"),
    (f"{HF} --generation-kwargs num_beams=4", "num_beams=4 is not supported"),
    (f"{HF} --model-kwargs token=abcd", "Set HF_TOKEN"),
    (f"{HF} --peft-kwargs subfolder=later", "needs --peft-path"),
    ("on_gpu.yaml --max-num-workers 2", "asks for 1 GPUs, and this machine shows 0"),
]
# fmt: on


@pytest.fixture
def lab(lab, monkeypatch):
    lab.config("on_slurm.py", "infer = dict(runner=dict(type='SlurmRunner', partition='small', retry=0))")
    lab.config("three_sums.py", datasets="dict(path='sums.jsonl', test_range='[:3]')")
    local = "models = [dict(type='HuggingFaceBaseModel', abbr='half-hf', path='models/tiny')]"
    lab.config("local.py", local)
    on_gpu = {"name": "recorded", "backend": "recorded", "model": "replies.jsonl", "resources": {"gpus": 1}}
    lab.project.jsonl("replies.jsonl", [{"dataset": "many", "index": at, "response": "1"} for at in range(40)])
    lab.project.write(
        "on_gpu.yaml", json.dumps({"models": [on_gpu], "datasets": [{"name": "many", "path": "many.jsonl"}]})
    )
    lab.project.write("bin/srun", f'#!/bin/sh\necho "$@" >> {lab.folder}/srun.txt\nexit 1\n').chmod(0o755)
    (lab.folder / "home").mkdir()
    monkeypatch.setenv("PATH", f"{lab.folder / 'bin'}{os.pathsep}{os.environ['PATH']}")
    return lab


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    import peft
    import torch

    from tests.support import tiny

    root = tmp_path_factory.mktemp("models")
    tiny.save_model(root / "tiny", template=tiny.TEMPLATE)
    tiny.save_model(root / "other", seed=1, template=tiny.TEMPLATE)
    # All its tokens but the last few end a reply.
    tiny.save_model(root / "silent", template=tiny.TEMPLATE, eos_token_id=list(range(len(tiny.tokenizer()) - 2)))
    tiny.tokenizer(template="blue " + tiny.TEMPLATE).save_pretrained(root / "retemplated")
    for seed, name in enumerate(("adapters", "adapters/later")):
        torch.manual_seed(seed)
        config = peft.LoraConfig(target_modules=["q_proj", "v_proj"], init_lora_weights=False, lora_alpha=64)
        peft.get_peft_model(tiny.Reference(root / "tiny").model, config).save_pretrained(root / name)
    return root


def check(lab, case):
    if case.earlier:
        assert lab.run(case.earlier).status == 0
    without = case.observe(lab.run(case.base))
    given = case.observe(lab.run(f"{case.flags} {case.base}" if case.flags[0] != "-" else f"{case.base} {case.flags}"))
    assert given != without
    assert case.without is ANY or without == case.without
    assert case.given is Changed or given == case.given


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.flags)
def test_a_flag_has_its_effect(lab, case, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7")
    check(lab, case)


@pytest.mark.slow
@pytest.mark.parametrize("case", LOCAL_CASES, ids=lambda case: case.flags)
def test_a_local_models_flag_has_its_effect(lab, case, models):
    (lab.folder / "models").symlink_to(models)
    check(lab, case)


@pytest.mark.parametrize(("line", "message"), ERRORS)
def test_a_mistake_is_named_before_any_request(lab, line, message):
    ran = lab.run(line)
    assert (ran.status, ran.calls) == (2, [])
    assert message in ran.err


def test_the_tables_leave_out_no_flag():
    add_flags(parser := argparse.ArgumentParser())
    tried = {case.flags.split()[0] for case in (*CASES, *LOCAL_CASES)} | {"--num-gpus"}
    assert [
        own.option_strings for own in parser._actions if own.option_strings and tried.isdisjoint(own.option_strings)
    ] == []


@pytest.mark.parametrize(
    ("line", "warning"),
    [
        ("config.py --datasets many --hf-path x", "--datasets, --hf-path: no effect beside the config"),
        (f"{BY_NAME} --max-out-len 3", "--max-out-len: no effect beside --models"),
        (f"{BY_NAME} --custom-dataset-path x.csv", "--custom-dataset-path: no effect beside --datasets"),
        (f"{BY_NAME} -p gpu --retry 0", "--partition, --retry: no effect on the local runner"),
        (f"{BY_NAME} --max-workers-per-gpu 2", "no effect with one worker"),
        (f"{BY_NAME} --lark", "no effect without a lark_bot_url"),
        (f"{BY_NAME} -a vllm", "stays on the openai backend"),
    ],
)
def test_a_flag_that_cannot_apply_says_so(lab, line, warning):
    ran = lab.run(line)
    assert (ran.status, ran.csv) == (0, [HEAD, SUMS])
    assert warning in ran.err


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
def test_a_setting_gets_its_type(text, value):
    add_flags(parser := argparse.ArgumentParser())
    assert repr(parser.parse_args(["--model-kw", f"key={text}"]).model_kwargs) == repr([("key", value)])
