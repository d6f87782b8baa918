#!/bin/bash
# Runs a training command on a GPU node, fed by a pool of CPU nodes that lasts as long as the job:
#
#   sbatch pool.sbatch python train.py
#
# Submit it from a folder that every node sees, with feedline on the PATH.

#SBATCH --nodes=1 --ntasks-per-node=1 --cpus-per-task=8 --gpus-per-node=1
#SBATCH hetjob
#SBATCH --nodes=4 --ntasks-per-node=1 --exclusive
set -euo pipefail

port=$((20000 + SLURM_JOB_ID % 10000))
FEEDLINE_BROKER=tcp://$(hostname):$port
FEEDLINE_KEY_FILE=$PWD/pool-$SLURM_JOB_ID.key
export FEEDLINE_BROKER FEEDLINE_KEY_FILE

feedline keygen "$FEEDLINE_KEY_FILE"
feedline broker --listen "tcp://0.0.0.0:$port" &
broker=$!
# Slurm ends the workers, but only with cgroups does it find a process left in the background.
trap 'rm "$FEEDLINE_KEY_FILE"; kill "$broker"' EXIT

srun --het-group=1 --whole --kill-on-bad-exit=0 --wait=0 feedline worker &
srun --het-group=0 --whole "$@"
