"""The multi-turn categories of BFCL, whose calls run in the package of its authors."""
