# B-C-N-O: a coarser first grid, and wider rounds for seven times as many cells.
preset: bcn
name: bcno
space:
  elements: [B, C, N, O]
  grid_atoms: 8
learning:
  per_round: 36
