"""The built-in benchmarks. Each module holds the entry of its name, and `helpers` has what they share."""
