"""The steps that a batch takes after collation, on the device and on the workers."""
