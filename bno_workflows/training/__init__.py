"""Fit a potential to labeled structures."""
