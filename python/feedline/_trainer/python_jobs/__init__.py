"""The trainer's side of a Python dataset."""
