"""Run one config through real OpenCompass and through compass, against fake-llm, and compare the files they write.

    python -m scripts.compare_with_opencompass [--record] [--ppl]

OpenCompass is installed as for the benchmarks.
"""

import argparse
import difflib
import json
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from benchmarks.measuring import COMPASS, measure, model_folder, peer_program
from tests.support.opencompass import FLAGS, RECORDED_OUTPUTS, comparable_outputs, write_experiment
from tests.support.servers import FakeLLM

_DIFF_LINES_SHOWN = 30

_Commands = Mapping[str, Sequence[object]]
"""How to start "opencompass" and "compass", in that order."""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--record", action="store_true", help="keep OpenCompass's files in tests/data, for the tests")
    parser.add_argument("--ppl", action="store_true", help="also compare a ppl run of SmolLM2 that flags describe")
    arguments = parser.parse_args()
    commands: _Commands = {"opencompass": [peer_program("opencompass", "opencompass")], "compass": [*COMPASS, "run"]}
    with tempfile.TemporaryDirectory() as folder:
        differences = _compare_config_runs(commands, Path(folder), record=arguments.record)
        if arguments.ppl:
            differences += _compare_ppl_runs(commands, Path(folder))
    print(f"{differences} differences")
    return 1 if differences else 0


def _compare_config_runs(commands: _Commands, root: Path, *, record: bool) -> int:
    """Run the config with each tool, and count the prompts and files that differ."""
    outputs, prompts_so_far = {}, {}
    with FakeLLM() as right, FakeLLM("--offset", 1) as off_by_one:
        for tool, command in commands.items():
            write_experiment(root / tool, right.url, off_by_one.url, model_folder())
            print(f"{tool}: {measure([*command, 'config.py', *FLAGS], root / tool)}")
            outputs[tool] = comparable_outputs(root / tool)
            prompts_so_far[tool] = right.stats["distinct_prompts"] + off_by_one.stats["distinct_prompts"]
    if record:
        text = json.dumps(outputs["opencompass"], ensure_ascii=False, indent=0)
        RECORDED_OUTPUTS.write_text(text + "\n", encoding="utf-8")
    new_prompts = prompts_so_far["compass"] - prompts_so_far["opencompass"]
    print(f"Distinct prompts: {prompts_so_far['opencompass']} from OpenCompass, and {new_prompts} more from compass")
    print(f"{len(outputs['opencompass'])} files from OpenCompass, {len(outputs['compass'])} from compass")
    print(outputs["compass"]["summary/summary_TIME.csv"])
    return int(new_prompts) + _count_differing_files(outputs["opencompass"], outputs["compass"])


def _compare_ppl_runs(commands: _Commands, root: Path) -> int:
    """Run the Hugging Face and custom-dataset flags with each tool, and count the files that differ."""
    flags = ["--hf-type", "base", "--hf-path", model_folder(), "--hf-num-gpus", "0", "--batch-size", "1", "--debug"]
    flags += ["--model-kwargs", "torch_dtype=torch.float", "device_map=cpu", "-w", "ppl"]
    flags += ["--custom-dataset-path", "mcq.jsonl", "--custom-dataset-infer-method", "ppl"]
    outputs, losses = {}, {}
    for tool, command in commands.items():
        print(f"{tool}, ppl: {measure([*command, *flags], root / tool)}")
        outputs[tool], losses[tool] = _read_ppl_outputs(root / tool / "ppl")
    ratios = [ours / theirs for theirs, ours in zip(losses["opencompass"], losses["compass"], strict=True)]
    print(f"Our PPL is {min(ratios):.4f} to {max(ratios):.4f} times OpenCompass's, which divides by one token more")
    return _count_differing_files(outputs["opencompass"], outputs["compass"])


def _read_ppl_outputs(work_dir: Path) -> tuple[dict[str, object], list[float]]:
    """Return the predictions and results with their losses blanked, and those losses, which are known to differ."""
    losses = []

    def blank_losses(entry: dict[str, float]) -> dict[str, float | None]:
        if "PPL" in entry:
            losses.append(entry["PPL"])
        return {key: None if key in ("PPL", "BPB") else value for key, value in entry.items()}

    files = sorted([*work_dir.glob("*/predictions/*/*.json"), *work_dir.glob("*/results/*/*.json")])
    outputs = {"/".join(file.parts[-3:]): json.loads(file.read_bytes(), object_hook=blank_losses) for file in files}
    return outputs, losses


def _count_differing_files(theirs: Mapping[str, object], ours: Mapping[str, object]) -> int:
    """Print the start of each file's differences, and return how many files have any."""
    count = 0
    for name in {**theirs, **ours}:
        their_lines, our_lines = _as_lines(theirs.get(name)), _as_lines(ours.get(name))
        diff = list(difflib.unified_diff(their_lines, our_lines, f"OpenCompass's {name}", "ours", n=1, lineterm=""))
        if diff:
            print("\n".join(diff[:_DIFF_LINES_SHOWN]))
            count += 1
    return count


def _as_lines(content: object) -> list[str]:
    text = content if isinstance(content, str) else json.dumps(content, indent=1)
    return text.splitlines()


if __name__ == "__main__":
    sys.exit(main())
