"""What a structure is like at zero pressure."""
