# The paper's protocol: USPEX and VASP throughout, and the gaps and band top of the finalists.
preset: paper
name: uspex-vasp
calculator: vasp
search:
  uspex: 10
verify: full
