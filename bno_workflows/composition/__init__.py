"""Formulas, composition spaces and convex hulls."""
