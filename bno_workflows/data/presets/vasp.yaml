# Searches on the bundled potential; every property, and the gaps of the finalists, with VASP.
name: vasp
calculator: vasp
properties:
  phonons: finalists
verify: full
