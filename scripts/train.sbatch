#!/usr/bin/env bash
# sbatch scripts/train.sbatch model=googlenet data.root=/data/imagenet batch_size=1024
#
# Two minutes before the time limit SLURM sends USR1 to this script, which passes it to every task.
# They save at the same step, and the job goes back into the queue with its ID and run folder.
#SBATCH --job-name=trainer
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=8
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append

# srun's status cannot say why the tasks stopped: it ends the slower ones with TERM and reports 143.
warned=
trap 'warned=yes; scancel --signal=USR1 "$SLURM_JOB_ID"' USR1

# Some versions of SLURM do not pass --cpus-per-task from sbatch to srun.
srun --kill-on-bad-exit ${SLURM_CPUS_PER_TASK:+--cpus-per-task="$SLURM_CPUS_PER_TASK"} \
  trainer "output=runs/slurm-$SLURM_JOB_ID" "$@" &
step=$!

# A signal ends `wait` early, so the status is read again once srun has gone.
while kill -0 "$step" 2>/dev/null; do
  wait "$step"
done
wait "$step"
status=$?

if [ -n "$warned" ] && [ "$status" -ne 0 ]; then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
