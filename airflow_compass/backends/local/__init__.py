"""What the backends that load a model's weights themselves have in common.

A model's files are found and fingerprinted by `parts`, which pins each checkpoint with `checkpoint`, `hub` or
`object_store`. `codec` turns requests into tokens, and tokens into replies. An engine does the computing in between.
"""
