"""What runs inside the sandbox for Python: the tests in one process, and the program in another.

It is imported for each program, as the top-level package `harness`. So its imports are relative, and few.
"""
