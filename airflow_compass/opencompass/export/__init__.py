"""Files in OpenCompass's names and shapes, which its users' scripts read."""
