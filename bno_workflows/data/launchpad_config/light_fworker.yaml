# A worker for the fireworks that need one core and no DFT.
name: bno-light
category: bno-light
query: "{}"
