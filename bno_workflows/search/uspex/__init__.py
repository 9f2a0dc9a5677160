"""USPEX: writing its inputs, driving it to the end, and reading its results."""
