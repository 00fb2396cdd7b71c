"""Reading the answer out of a reply. Scorers share these readers, which know nothing of references or scores."""
