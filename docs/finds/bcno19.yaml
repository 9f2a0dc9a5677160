# A short B-C-N-O campaign, in cells of up to 19 atoms.
preset: bcno
search: {repeats: 1}
properties: {phonons: finalists}
learning: {max_rounds: 3}
