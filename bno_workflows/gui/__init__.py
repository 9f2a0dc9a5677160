"""The standard FireWorks web GUI, extended with campaign pages."""
