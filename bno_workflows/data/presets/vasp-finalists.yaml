# All rounds on the bundled potential; then VASP for all properties of the finalists.
name: vasp-finalists
verify:
  calculator: vasp
  depth: full
  phonons: true
