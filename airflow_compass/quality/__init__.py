"""Great Expectations suites over a dataset's samples and a model's replies.

Importing Great Expectations takes seconds. So plain Python screens the rows first, a built-in suite runs only where
the screen found something, and each result is cached under the digest of what was checked.
"""
