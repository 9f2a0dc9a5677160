"""Surrogate models over composition, and selection of the next round."""
