# Two rounds of short searches, to demonstrate the complete loop.
name: quick
search:
  structures: 48
  population: 16
properties:
  phonons: finalists
learning:
  per_round: 20
  max_rounds: 2
