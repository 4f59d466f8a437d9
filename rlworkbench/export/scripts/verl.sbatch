#!/bin/bash
# An example: add your partition and account. In this folder, once, run
#   python -m venv .venv-verl && source .venv-verl/bin/activate
# and install as README.md says.
# Then `sbatch verl.sbatch`. Submit it again to resume from the last checkpoint.
#SBATCH --job-name=rlworkbench-verl
#SBATCH --nodes=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=16
#SBATCH --mem=128G
#SBATCH --time=12:00:00
#SBATCH --requeue
set -euo pipefail
cd "$SLURM_SUBMIT_DIR"
export PATH="$PWD/.venv-verl/bin:$PATH"

verl() {
  python -m verl.trainer.main_ppo --config-path "$PWD" --config-name verl \
    trainer.n_gpus_per_node="$SLURM_GPUS_ON_NODE" "$@"
}
verl
verl trainer.val_only=true data.val_files=test.parquet # the last checkpoint, on the test split
