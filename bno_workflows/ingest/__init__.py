"""Readers for user data: tables, JSON lists, VASP directories and structure files."""
