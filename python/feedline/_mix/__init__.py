"""Mixtures of datasets, and the endless orders from which their parts are drawn."""
