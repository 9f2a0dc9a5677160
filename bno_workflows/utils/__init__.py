"""Files, locks, hashes and processes."""
