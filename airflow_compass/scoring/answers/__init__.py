"""Reading the answer out of a reply. A scorer names the kind of value that it wants, and compares what it gets."""
