"""The code that runs in the other tool's interpreter, where nothing else of this package can be imported.

Each tool's module has two functions, which take and return JSON values, and refuse a task with `sys.exit(message)`.

`ask` returns `subsets` (the names of all), `average`, the tool's default `max_tokens`, and `parts`. Those are the
subsets that were asked for, each with its `name`, `method`, `generation` and `samples`, the `metrics` that it reports
by default, and those that are `left_out`. A part may add `optional` metrics, `min_tokens` and `repeats`.

`score` takes `batches` of replies, and returns `batches` of results, each with `extracted` and `values`.
"""
