"""Where stages run: in this process, in warm worker processes, or as jobs of a cluster.

`jobs` describes a stage's work and performs it, `runner` is the contract of a place that runs jobs, and `launch` is
the loop that sees a job through on any of them. docs/guides/add-a-runner.md shows how to add one.
"""
