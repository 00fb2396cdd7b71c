"""The bridge to Inspect: its solvers, tools and scorers run in a process of their own, and ask our models."""
