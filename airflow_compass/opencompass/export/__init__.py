"""Writing a run's results with OpenCompass's file names and shapes, which its users' scripts read."""
