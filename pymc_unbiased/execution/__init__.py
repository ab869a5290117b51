"""Seeds, workers, checkpoints and progress."""
