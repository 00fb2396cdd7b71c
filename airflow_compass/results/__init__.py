"""Reading a run's stored results, and comparing them."""
