"""The documented functions, a module for each group of commands."""
