"""Runs the start of an unedited torchvision recipe natively."""
