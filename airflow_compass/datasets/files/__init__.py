"""Fetches dataset files and reads their rows."""
