"""OpenCompass's configs and run folders, turned into ours."""
