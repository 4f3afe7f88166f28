#!/usr/bin/env bats
# shellcheck disable=SC2016 # Scripts are for the container's shell.
load helpers

status_line() { sed -n "s/^$2:\t//p" "/proc/$1/status"; }

@test "the monitor has an empty root, few capabilities and a seccomp filter on every thread" {
    only_in_vm
    workload 'sleep 600'
    create "$ID"
    monitor=$(jq '.helpers[0].pid' "$STATE/$ID/state.json")
    same "$(ls -A "/proc/$monitor/root/")" ""
    same "$(stat --dereference --format %i "/proc/$monitor/cwd/..")" "$(stat --dereference --format %i "/proc/$monitor/cwd")"
    for kind in mnt net ipc uts; do
        [[ $(readlink "/proc/$monitor/ns/$kind") != "$(readlink "/proc/self/ns/$kind")" ]]
    done
    for task in "/proc/$monitor"/task/*; do
        # The kernel's own workers for KVM run none of our code.
        [[ $(<"$task/comm") != kvm-* ]] || continue
        task=${task#/proc/}
        same "$(status_line "$task" Seccomp) $(status_line "$task" NoNewPrivs)" "2 1"
        same "$(status_line "$task" CapPrm) $(status_line "$task" CapBnd)" "00000000880000db 00000000880000db"
        [[ ${task##*/} == "$monitor" ]] || (($(status_line "$task" Seccomp_filters) > $(status_line "$monitor" Seccomp_filters)))
    done
}

@test "the /proc that Podman reads is read-only, has only the host's side of the container, and is not exported" {
    only_in_vm
    workload 'sleep 600' '.annotations."io.container.manager" = "libpod"'
    launch "$ID"
    pid=$(state_of pid)
    same "$(cat "/proc/$pid/root/proc/"[0-9]*/comm)" runcell-standin
    [[ -r /proc/$pid/root/proc/sys/kernel/hostname && ! -w /proc/$pid/root/proc/sys/kernel/hostname ]]
    for exported in "/proc/$pid/fd"/*; do
        [[ $(readlink "$exported") != mnt:* ]] || break
    done
    same "$(nsenter "--mount=$exported" /bin/sh -c '/bin/ls -d /data /proc/sys 2>/dev/null')" /data
    runcell exec "$ID" touch /data/bound
    [ -e data/bound ]
}

@test "the stand-in is the container to the host, and has no privileges" {
    only_in_vm
    workload 'sleep 600'
    touch rootfs/marker data/bound
    create "$ID"
    pid=$(state_of pid)
    [ -e "/proc/$pid/root/marker" ]
    [ -e "/proc/$pid/root/data/bound" ]
    for kind in mnt pid net ipc uts; do
        [[ $(readlink "/proc/$pid/ns/$kind") != "$(readlink "/proc/self/ns/$kind")" ]]
    done
    same "$(status_line "$pid" Seccomp) $(status_line "$pid" NoNewPrivs) $(status_line "$pid" CapPrm)" "2 1 0000000000000000"
}
