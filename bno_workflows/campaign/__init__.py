"""A campaign's directory and its connection to the database."""
