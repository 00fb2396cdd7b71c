"""The kinds of value that a scorer can ask the reader for. Each knows how such values are written."""
