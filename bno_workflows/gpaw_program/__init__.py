"""The GPAW driver. It runs on GPAW's interpreter and imports no other part of the package."""
