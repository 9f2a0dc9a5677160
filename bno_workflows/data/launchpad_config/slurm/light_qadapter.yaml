# A single-core job that runs fireworks of category bno-light until none is ready.
_fw_name: CommonAdapter
_fw_q_type: SLURM
_fw_timeout: 60
job_name: bno-light
queue: null
account: null
nodes: 1
ntasks: 1
mem_per_cpu: null  # a worker needs up to 2G
walltime: "04:00:00"
pre_rocket: null
# Absolute paths, since a job has another working directory and PATH.
rocket_launch: /environment/bin/rlaunch -l /campaign/my_launchpad.yaml -w /campaign/light_fworker.yaml rapidfire
