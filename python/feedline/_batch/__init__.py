"""Makes batches from a Python dataset, and packs them for the trainer."""
