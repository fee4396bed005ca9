#!/usr/bin/env bash
# Runs a command beside a real SLURM of one node, in a network namespace that has only loopback.
#   with_slurm.sh COMMAND [ARGUMENT...]
# With NODES="NAME=PID ...", the controller is here, and each node is in the namespaces of a process.
# Needs root, and Debian's slurmctld, slurmd, slurm-client, munge and iproute2.
set -euo pipefail
export PATH=$PATH:/usr/sbin
host=$(hostname -s)
if [[ -n ${NODES:-} ]]; then
    address='' gpus=0
elif [[ -z ${IN_SLURM_NAMESPACE:-} ]]; then
    IN_SLURM_NAMESPACE=1 exec unshare --net bash "$0" "$@"
else
    NODES=$host=$$ address=127.0.0.1 gpus=2
    ip link set lo up
    ip addr add 127.0.0.2/8 dev lo # with 127.0.0.1 alone, SLURM's address look-ups fail
fi

folder=$(mktemp -d)
export SLURM_CONF=$folder/slurm.conf
daemons=()
stop() {
    timeout 10 scancel --full --signal=KILL --me || true
    # A job's slurmstepd keeps its socket until it has told the controller of its end.
    for _ in {1..300}; do
        [[ $(find "$folder"/spool-* -type s) ]] || break
        sleep 0.1
    done
    kill -KILL "${daemons[@]}" || true
    wait
    rm -rf "$folder"
}
trap 'stop 2>/dev/null' EXIT

mkdir "$folder/state"
# Each node claims four cores, and a lone one two GPUs. Nothing opens the GPUs' files.
((gpus == 0)) || printf 'Name=gpu File=%s\n' /dev/null /dev/zero >"$folder/gres.conf"
cat >"$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=$host${address:+($address)}
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket=$folder/munge.sock
StateSaveLocation=$folder/state
SlurmdSpoolDir=$folder/spool-%n
SlurmctldPidFile=$folder/slurmctld.pid
SlurmdPidFile=$folder/slurmd-%n.pid
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
MpiDefault=none
MailProg=/bin/true
GresTypes=gpu
NodeName=DEFAULT CPUs=4 RealMemory=16000 Gres=gpu:$gpus
$(for node in $NODES; do echo "NodeName=${node%=*} ${address:+NodeAddr=$address}"; done)
PartitionName=main Nodes=ALL Default=YES State=UP
CONF

mungekey --create --keyfile "$folder/munge.key"
munged --foreground --force --key-file "$folder/munge.key" --socket "$folder/munge.sock" \
    --pid-file "$folder/munged.pid" --seed-file "$folder/munge.seed" >"$folder/munged.log" 2>&1 &
daemons+=($!)
for _ in {1..300}; do
    [[ -S $folder/munge.sock ]] || sleep 0.1
done
slurmctld -D >"$folder/slurmctld.log" 2>&1 &
daemons+=($!)
for node in $NODES; do
    name=${node%=*}
    mkdir "$folder/spool-$name"
    nsenter --target "${node#*=}" --net --uts --mount slurmd -D >"$folder/slurmd-$name.log" 2>&1 &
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
