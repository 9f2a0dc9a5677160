"""Evolutionary structure search for one composition."""
