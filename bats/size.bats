#!/usr/bin/env bats
# shellcheck disable=SC2016 # Scripts are for the container's shell.
#
# The processors and memory that a container sees, and how a VM grows into them.
load helpers
load cgroups

COUNT_CPUS='nproc; grep -c ^processor /proc/cpuinfo; grep -c "^cpu[0-9]" /proc/stat'
SHOW_MIB='awk "/MemTotal/ { print int(\$2 / 1024) }" /proc/meminfo'
COUNT_RUNNING_CPUS='head -1 /proc/interrupts | wc -w'
SPIN='for _ in 1 2 3; do while :; do :; done & done'

setup() {
    make_bundle
    add_program touch-memory
}

within() { runcell exec "$ID" sh -c "$1"; }
prints() { [[ $(within "$2") == "$1" ]]; }
annotate() { edit_config --arg key "runcell.$1" --arg value "$2" '.annotations[$key] = $value'; }

@test "a container sees the host's processors and memory, even under limits beyond them" {
    workload "$COUNT_CPUS; grep MemTotal /proc/meminfo; cat /sys/devices/system/cpu/online"
    expected=$("$FIXTURES/bundle/rootfs/bin/sh" -c "$(jq --raw-output '.process.args[2]' config.json)")
    same "$(runcell run "$ID")" "$expected"
    edit_config "$(limit_memory 2000000) | .linux.resources.cpu = {quota: 30000000, period: 100000}"
    same "$(runcell run "$ID")" "$expected"
}

@test "a program that takes gigabytes as fast as it can gets them, cleared" {
    # Past the addresses below 4 GiB that are not RAM. The last gets pages that have been used.
    workload 'touch-memory 3200 4 && touch-memory 200'
    runcell run "$ID"
}

@test "update raises a limit, which can then be used to the full, and lowers it again" {
    workload 'exec sleep 600' "$(limit_memory 32)"
    launch "$ID"
    run -137 within 'exec touch-memory 300'
    runcell update --memory 310m --memory-swap 310m "$ID"
    within 'touch-memory 300'
    runcell update --memory 32m --memory-swap 32m "$ID"
    run -137 within 'exec touch-memory 300'
    within 'touch-memory 24'
}

# bats test_tags=hosts
@test "a cpuset gives the count of processors, and update changes it" {
    (($(nproc) > 1)) || skip "there is one processor"
    workload "$SPIN; wait" '.linux.resources.cpu.cpus = "0"'
    launch "$ID"
    prints 1 nproc
    runcell update --cpuset-cpus 0-1 "$ID"
    prints 2 nproc
    [[ $WAY == host ]] || eventually prints 2 "$COUNT_RUNNING_CPUS"
    runcell update --cpuset-cpus 1 "$ID"
    prints 1 nproc
    [[ $WAY == host ]] || prints 1 "$COUNT_RUNNING_CPUS"
}

# bats test_tags=hosts
@test "a processor starts when it is pinned to, when its topology is read, or when tasks queue" {
    only_in_vm
    annotate cpus 4
    annotate memory-mib 262144
    workload "$COUNT_CPUS; $SHOW_MIB; stat -f -c %b /dev/shm/large; exec sleep 600" \
        '.mounts += [{destination: "/dev/shm/large", type: "tmpfs"}]'
    launch "$ID"
    eventually has_printed $((128 << 18))
    same "$(<"$ID.out")" 4 4 4 262144 $((128 << 18))
    prints 3 'taskset 8 awk "{ print \$39 }" /proc/self/stat'
    prints 0-3 'cat /sys/devices/system/cpu/cpu0/topology/core_siblings_list'
    remove_containers

    workload "$SPIN; wait" '.linux.resources.cpu = {quota: 150000, period: 100000}'
    launch "$ID"
    eventually prints 2 "$COUNT_RUNNING_CPUS"
    sleep 1
    prints 2 "$COUNT_RUNNING_CPUS" # The quota could not keep a third busy.
    runcell update --cpu-quota 300000 "$ID"
    eventually prints 3 "$COUNT_RUNNING_CPUS"
}

@test "the configuration sets the usual size, which limits raise, and bounds, which nothing exceeds" {
    only_in_vm
    jq '{memoryMiB: 128, cpus: 1, maxMemoryMiB: 256, maxCpus: 2} + .' "$FIXTURES/settings.json" >settings.json
    RUNCELL+=(--config settings.json)
    workload 'exec sleep 600'
    launch "$ID"
    same "$(within "nproc; $SHOW_MIB")" 1 128
    runcell update --memory 1g --memory-swap 1g --cpu-quota 800000 --cpu-period 100000 "$ID"
    same "$(within "nproc; $SHOW_MIB")" "$(($(nproc) > 1 ? 2 : 1))" 256
    within 'touch-memory 200'
    run -137 within 'exec touch-memory 300'
    annotate cpus 3
    run -1 runcell run "$ID-more"
    contains "$output" "annotations.runcell.cpus: expected a number from 1 to 2"
}

@test "a VM does not grow for ever for its cache of files" {
    only_in_vm
    annotate memory-mib 400
    truncate --size 300M data/large
    workload 'cat /data/large >/dev/null; awk "/^Cached/ { print int(\$2 / 1024) }" /proc/meminfo'
    run -0 runcell run "$ID"
    ((output > 100 && output < 200))
}

@test "what Linux sizes from its memory at boot is as on a large host" {
    only_in_vm
    workload 'cd /proc/sys; cut -f3 net/ipv4/tcp_rmem net/ipv4/tcp_wmem net/ipv4/tcp_max_tw_buckets; cat net/netfilter/nf_conntrack_max user/max_user_namespaces'
    run -0 runcell run "$ID"
    same "$output" 6291456 4194304 262144 262144 2147483647
}
