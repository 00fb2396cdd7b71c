"""Checking that an engine gives the same answers when the GPU's memory runs out, and frees it when it is closed."""

from pathlib import Path

import torch

from airflow_compass.backends.transformers.batch_limits import release_memory
from airflow_compass.backends.transformers.engine import TransformersEngine
from airflow_compass.backends.transformers.options import TransformersOptions
from airflow_compass.records import Decoding
from benchmarks.gpu.models import Questions, codec_for, describe, small_model_settings
from benchmarks.gpu.parts import MissingError
from benchmarks.gpu.paths import agree, answer
from benchmarks.random_models import build_model

_MEBIBYTE = 2**20
_SCARCE_BYTES = 600 * _MEBIBYTE
# cuBLAS keeps a workspace for as long as the process lives.
_MAX_BYTES_LEFT = 128 * _MEBIBYTE


def check(device: str, folder: Path) -> None:
    """Take nearly all free memory from an engine that has sized its batches, as another program might."""
    if device != "cuda":
        raise MissingError("It needs a GPU.")
    settings = small_model_settings(device)
    # With tied embeddings, a random model only repeats the last token.
    model = build_model(settings | {"tie_word_embeddings": False}, "float32", device)
    engine = TransformersEngine("model", model, codec_for(settings), TransformersOptions())
    print(f"  {describe(model)}")
    del model
    questions = Questions(settings, device)
    requests = [*questions.choices(48, option_tokens=5), *questions.problems(32, Decoding(max_tokens=16))]
    expected = answer(engine, requests)

    release_memory()
    ballast = torch.empty(torch.cuda.mem_get_info()[0] - _SCARCE_BYTES, dtype=torch.uint8, device=device)
    if not agree(f"with {_SCARCE_BYTES // _MEBIBYTE} MiB free", answer(engine, requests), expected):
        raise SystemExit("  THE ANSWERS DIFFER.")
    if not torch.cuda.memory_stats()["num_ooms"]:
        raise SystemExit("  Memory never ran out, so nothing was checked.")

    del ballast
    engine.close()
    print(f"    {torch.cuda.memory_reserved() // _MEBIBYTE} MiB are held after closing")
    if torch.cuda.memory_reserved() > _MAX_BYTES_LEFT:
        raise SystemExit("  THE MEMORY IS NOT FREED.")
