# A worker for all bno Fireworks. Its categories exclude other Fireworks on a shared LaunchPad.
name: bno
category: [bno-light, bno-dft]
query: "{}"
env:
  vasp_cmd: null       # such as: srun vasp_std
  gamma_vasp_cmd: null  # for runs with one k-point, such as: srun vasp_gam
  vasp_parallel: null  # such as: NCORE = 4; KPAR = 2
  potcar_dir: null     # in pymatgen's layout; else pymatgen's PMG_VASP_PSP_DIR
  uspex_cmd: null      # such as: USPEX
  scratch_dir: null    # a faster disk on which VASP runs
  work_dir: null       # where VASP and USPEX run; every node must mount it
