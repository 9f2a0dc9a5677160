# B-N-O in cells of up to 32 atoms, for compounds nearly as hard and stable as c-BN.
space: {max_atoms: 32}
search: {repeats: 1, structures: 280}
properties: {phonons: finalists}
discovery: {min_hardness_gpa: 53, max_formation_energy_ev: 0.06}
learning: {per_round: 12, max_rounds: 4, patience: 3}
