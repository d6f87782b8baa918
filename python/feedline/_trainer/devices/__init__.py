"""Puts a batch's arrays on a device, as one framework's."""
