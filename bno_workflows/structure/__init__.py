"""Crystals, their symmetry and geometry, and structure files."""
