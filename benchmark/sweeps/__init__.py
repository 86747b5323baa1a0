"""Grids of runs, on local devices or Slurm."""
