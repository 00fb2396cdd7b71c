"""What runs in the other tool's interpreter, where nothing of this package can be imported.

Each tool's module has `ask` and `score`, which take and return JSON, and refuse with `sys.exit(message)`.
"""
