"""VASP: the inputs of each step, running it under custodian, and reading what it wrote."""
