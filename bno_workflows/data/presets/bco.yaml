# B-C-O. Carbon raises any cohesive energy, so stability is screened by the formation energy too.
name: bco
space:
  elements: [B, C, O]
discovery:
  max_formation_energy_ev: 0.3
