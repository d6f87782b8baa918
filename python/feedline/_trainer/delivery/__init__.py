"""Asks a runner for an epoch's batches, and hands them to the trainer in order."""
