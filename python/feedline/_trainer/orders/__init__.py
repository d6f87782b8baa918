"""Which samples an epoch has, in which order, and how a place in it is saved."""
