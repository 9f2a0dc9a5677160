"""Levels of theory, and the relaxer that works on any of them."""
