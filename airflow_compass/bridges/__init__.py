"""Datasets whose prompts and scoring are another tool's: OpenCompass's, lm-evaluation-harness's or Inspect's."""
