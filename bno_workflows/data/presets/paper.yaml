# The search budget, operator fractions and forests of Chen, Vohra and Chen, ACS Omega 7, 21035 (2022).
name: paper
search:
  pressure_gpa: 15.0
  repeats: 2
  structures: 600
  population: 30
  heredity: 0.5
  mutation: 0.3
  random: 0.2
  net_share: 0.5
  adapt: false
  sample: lowest
learning:
  model: forests
  trees: 100
  max_depth: 6
  folds: 10
  max_rounds: 4
