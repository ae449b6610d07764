"""The model-based test: `reference` says what a run must do, and `steps` tries to find one that does not."""
