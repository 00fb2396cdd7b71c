"""The `tool_call` scorer, and the schemas and comparisons behind it."""
