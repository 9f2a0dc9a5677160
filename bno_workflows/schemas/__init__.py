"""Stored records. Field names are MongoDB keys and carry units; energies are per atom."""
