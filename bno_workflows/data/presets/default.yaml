# The full B-N-O campaign on a laptop. Every setting keeps its default: see docs/settings.md.
name: default
