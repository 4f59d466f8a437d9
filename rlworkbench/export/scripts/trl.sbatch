#!/bin/bash
# An example: add your partition and account. In this folder, once, run
#   python -m venv .venv-trl && source .venv-trl/bin/activate
# and install as README.md says.
# Then `sbatch trl.sbatch`. Submit it again to resume from the last checkpoint.
#SBATCH --job-name=rlworkbench-trl
#SBATCH --nodes=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=16
#SBATCH --mem=128G
#SBATCH --time=12:00:00
#SBATCH --requeue
set -euo pipefail
cd "$SLURM_SUBMIT_DIR"
export PATH="$PWD/.venv-trl/bin:$PATH"

accelerate launch --config_file fsdp.yaml --num_processes "$SLURM_GPUS_ON_NODE" train_trl.py
