#!/usr/bin/env bash
# usage: sbatch [OPTIONS] deploy/train.sbatch python train.py
#
# Each node gets a worker for each of its GPUs: add --gpus-per-node=8, say. With more than one task a node, it gets
# a worker for each task.
#SBATCH --job-name=train
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive

# No srun here: Roundel calls it for each node. `exec` lets Slurm's signals reach the launcher.
exec roundel run --result-file "result-$SLURM_JOB_ID.json" "$@"
