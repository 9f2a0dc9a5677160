# B-C-N. Carbon raises any cohesive energy, so stability is screened by the formation energy too.
name: bcn
space:
  elements: [B, C, N]
discovery:
  max_formation_energy_ev: 0.3
