"""Carries a dataset, with what it depends on, from the trainer to its executors."""
