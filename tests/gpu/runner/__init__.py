"""Runs a bundle's checks and writes their report. It needs only the standard library."""
