#!/bin/bash
# A run that lives wholly inside one allocation, and goes on from its checkpoint when it is
# requeued: after pre-emption, a failed node, or the time limit. With gnndask on the PATH:
#
#   sbatch --nodes=4 --gpus-per-node=4 launch/train.sbatch DATA [options of gnndask train]
#
# Each node gets a worker for each of its GPUs, or one if it has none. The run folder is
# runs/job-ID unless --out names another. sbatch's own flags win over these lines.
#SBATCH --job-name=gnndask
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@120

most_restarts=20
IFS=, read -ra ids <<<"${SLURM_JOB_GPUS:-}" # this node's; SLURM_GPUS_ON_NODE came only in 21.08
gpus=${#ids[@]}
interface=auto # or the fast network, such as ib0
((SLURM_JOB_NUM_NODES > 1)) || interface=127.0.0.1

gnndask submit /dev/stdin --out "runs/job-$SLURM_JOB_ID" --resume "$@" <<PROFILE &
launcher = "srun"
interface = "$interface"
gpu = $((gpus > 0))
workers_per_node = $((gpus > 0 ? gpus : 1))

[train]
rebalance = true  # move the cuts away from slow workers
PROFILE
run=$!

# USR1 comes two minutes before the time limit. TERM comes when the job is cancelled or
# pre-empted, and SLURM then decides whether to requeue it. Either way the run saves first.
out_of_time=0
trap 'out_of_time=1; kill $run' USR1
trap 'kill $run' TERM
while kill -0 $run 2>/dev/null; do wait $run; done # a signal ends a wait early
wait $run
status=$?

if ((out_of_time && status != 0 && ${SLURM_RESTART_COUNT:-0} < most_restarts)); then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit $status
