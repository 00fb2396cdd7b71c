"""Turns rows into the questions that a model is asked."""
