#!/usr/bin/env bash
# Runs a command beside a real SLURM of one node, in a network namespace that has only loopback.
#   with_slurm.sh COMMAND [ARGUMENT...]
# Needs root, and Debian's slurmctld, slurmd, slurm-client, munge and iproute2.
set -euo pipefail
if [[ -z ${IN_SLURM_NAMESPACE:-} ]]; then
    IN_SLURM_NAMESPACE=1 exec unshare --net bash "$0" "$@"
fi
export PATH=$PATH:/usr/sbin
ip link set lo up
ip addr add 127.0.0.2/8 dev lo # with 127.0.0.1 alone, SLURM's address look-ups fail

folder=$(mktemp -d)
export SLURM_CONF=$folder/slurm.conf
host=$(hostname -s)
daemons=()
stop() {
    timeout 10 scancel --full --signal=KILL --me || true
    kill "${daemons[@]}" || true
    wait
    rm -rf "$folder"
}
trap 'stop 2>/dev/null' EXIT

mkdir "$folder/state" "$folder/spool"
# The node claims four cores and two GPUs, whatever it has. Nothing opens the GPUs' files.
printf 'Name=gpu File=%s\n' /dev/null /dev/zero >"$folder/gres.conf"
cat >"$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=$host(127.0.0.1)
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket=$folder/munge.sock
StateSaveLocation=$folder/state
SlurmdSpoolDir=$folder/spool
SlurmctldPidFile=$folder/slurmctld.pid
SlurmdPidFile=$folder/slurmd.pid
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
MpiDefault=none
MailProg=/bin/true
GresTypes=gpu
NodeName=$host NodeAddr=127.0.0.1 CPUs=4 RealMemory=16000 Gres=gpu:2
PartitionName=main Nodes=ALL Default=YES State=UP
CONF

mungekey --create --keyfile "$folder/munge.key"
munged --foreground --force --key-file "$folder/munge.key" --socket "$folder/munge.sock" \
    --pid-file "$folder/munged.pid" --seed-file "$folder/munge.seed" >"$folder/munged.log" 2>&1 &
daemons+=($!)
for _ in {1..300}; do
    [[ -S $folder/munge.sock ]] || sleep 0.1
done
for daemon in slurmctld slurmd; do
    $daemon -D >"$folder/$daemon.log" 2>&1 &
    daemons+=($!)
done

deadline=$((SECONDS + 90))
until [[ $(sinfo --noheader --format %t 2>/dev/null) == idle ]]; do
    if ((SECONDS > deadline)); then
        tail -n 5 "$folder"/*.log >&2
        exit 1
    fi
    sleep 0.3
done
"$@"
