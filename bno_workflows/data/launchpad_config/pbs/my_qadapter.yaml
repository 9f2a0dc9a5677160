# A job that runs one firework, with the cores that DFT needs.
_fw_name: CommonAdapter
_fw_q_type: PBS
_fw_timeout: 60
job_name: bno
queue: null
account: null
nnodes: 1
ppnode: 32
walltime: "24:00:00"
pre_rocket: null  # such as: module load vasp
# Absolute paths, since a job has another working directory and PATH.
rocket_launch: /environment/bin/rlaunch -l /campaign/my_launchpad.yaml -w /campaign/my_fworker.yaml singleshot
