"""The command's exit statuses. 0 means that the run is complete and not held."""

INCOMPLETE = 1
BAD_INPUT = 2
GATE_FAILED = 3
INTERRUPTED = 130
