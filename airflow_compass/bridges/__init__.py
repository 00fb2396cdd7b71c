"""Datasets whose prompts and scoring are another tool's: OpenCompass's or lm-evaluation-harness's."""
