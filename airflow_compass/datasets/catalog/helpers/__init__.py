"""What several entries share: ways of asking, shapes of files, and random data for generated tests."""
