#!/usr/bin/env bash
# sbatch scripts/train.sbatch model=googlenet data.root=/data/imagenet batch_size=1024
#
# Two minutes before the time limit SLURM sends USR1 to every task. They save at the same step and
# exit with 138, and the job goes back into the queue. It keeps its ID, and so its run folder.
#SBATCH --job-name=trainer
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=8
#SBATCH --time=04:00:00
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append

srun --kill-on-bad-exit trainer "output=runs/slurm-$SLURM_JOB_ID" "$@"
status=$?
if [ "$status" -eq 138 ]; then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
