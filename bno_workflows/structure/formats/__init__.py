"""Parsers for structure file formats. Each returns every structure in the text, or raises."""
