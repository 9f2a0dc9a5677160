"""Tables, figures and exported files."""
