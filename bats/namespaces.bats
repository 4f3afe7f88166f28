#!/usr/bin/env bats
# shellcheck disable=SC2016 # Scripts are for the container's shell.
load helpers
load refusal

USERS='.linux.namespaces += [{type: "user"}] | .linux.uidMappings = [{containerID: 0, hostID: 100000, size: 2000}]
    | .linux.gidMappings = [{containerID: 0, hostID: 200000, size: 2000}]'

# These two print filters.
without() { echo ".linux.namespaces -= [{type: \"$1\"}]"; }
joining() { echo "$(without "$1") | .linux.namespaces += [{type: \"$1\", path: \"$2\"}]"; }

@test "sysctls, clocks and the cgroup's root are the container's own" {
    local before
    before=$(cat /proc/sys/kernel/shmmni /proc/sys/net/ipv4/ip_default_ttl)
    workload 'cd /proc/sys; cat kernel/shmmni fs/mqueue/msg_max net/ipv4/ip_default_ttl net/ipv4/conf/lo/forwarding | xargs
        echo $(($(cut -d. -f1 /proc/uptime) / 1000000000)); cut -d: -f3 /proc/self/cgroup | uniq
        cat /sys/class/net/lo/flags' '
        .linux.namespaces += [{type: "time"}, {type: "cgroup"}] | .linux.timeOffsets.boottime.secs = 2000000000
        | .linux.sysctl = {"kernel.shmmni": "77", "fs.mqueue.msg_max": "33", "net.ipv4.ip_default_ttl": "55",
            "net/ipv4/conf/lo/forwarding": "1"}'
    run -0 runcell run "$ID"
    same "$output" "77 33 55 1" 2 / 0x9
    same "$(cat /proc/sys/kernel/shmmni /proc/sys/net/ipv4/ip_default_ttl)" "$before"
}

@test "a setting that would reach the host is refused" {
    refuses '.linux.sysctl = {"kernel.no_such_setting": "1"}' "linux.sysctl.kernel.no_such_setting: is not in a namespace"
    refuses "$(without network)"' | .linux.sysctl = {"net.ipv4.ip_default_ttl": "55"}' "needs a network namespace"
    refuses "$(without uts)" "hostname: needs a uts namespace"
    refuses "$(joining uts /proc/self/ns/uts)" "hostname: would change the host's own uts namespace"
    refuses "$(joining uts /proc/self/ns/ipc) | del(.hostname)" "join the uts namespace: /proc/self/ns/ipc is not one"
}

@test "in a user namespace, owners are mapped both ways and a source needs no access of its own" {
    mkdir -p locked/source
    echo reached >locked/source/file
    chmod 700 locked
    chmod 755 .
    chown -R 100000:200000 rootfs
    touch data/unmapped
    workload 'id -u; stat -c %u:%g /bin/busybox /data/unmapped; cat /mnt/file; echo >/dev/null && touch /data/made' \
        "$USERS"' | .process.user = {uid: 1000, gid: 1001}
        | .mounts += [{source: "locked/source", destination: "/mnt", options: ["bind"]}]'
    run -0 runcell run "$ID"
    same "$output" 1000 0:0 65534:65534 reached
    same "$(stat -c %u:%g data/made)" 101000:201001

    refuses '.process.user.uid = 5000' "process.user.uid: 5000 is not mapped"
    nothing_is_left
}

@test "user and uts namespaces are joined by path" {
    chmod 755 .
    chown -R 100000:200000 rootfs
    workload 'exec sleep 600' "$USERS"' | .hostname = "first"'
    launch "first-$ID"
    local ns
    ns=/proc/$(state_of pid "first-$ID")/ns
    workload 'hostname; touch /data/made' "$(joining user "$ns/user") | $(joining uts "$ns/uts")
        | del(.hostname, .linux.uidMappings, .linux.gidMappings)"
    run -0 runcell run "$ID"
    same "$output" first
    same "$(stat -c %u:%g data/made)" 100000:200000
}

@test "pid, ipc, network, cgroup and time namespaces are joined by path, and SIGKILL ends all of a joiner" {
    only_on host
    workload 'exec sleep 600' '.linux.namespaces += [{type: "time"}, {type: "cgroup"}]'
    launch "first-$ID"
    local ns kind
    ns=/proc/$(state_of pid "first-$ID")/ns
    for kind in pid ipc network cgroup time; do edit_config "$(joining "$kind" "$ns/${kind%work}")"; done
    workload 'for kind in pid ipc net cgroup time; do readlink /proc/self/ns/$kind; done; sleep 601 & echo ready; wait'
    launch "$ID"
    eventually has_printed ready
    same "$(<"$ID.out")" "$(readlink "$ns"/{pid,ipc,net,cgroup,time})" ready

    runcell kill "$ID" KILL
    is_empty() { [[ $(runcell ps --format json "$ID") == "[]" ]]; }
    eventually is_empty
    has_status running "first-$ID"
}

@test "without a mount namespace the workload and an exec still see only the root" {
    only_on host
    touch rootfs/marker
    workload 'ls /marker; readlink /proc/self/ns/mnt; exec sleep 600' "$(without mount)"
    launch "$ID"
    eventually has_printed mnt
    same "$(<"$ID.out")" /marker "$(readlink /proc/self/ns/mnt)"
    runcell exec "$ID" ls /../marker
    runcell delete --force "$ID"
    umount --recursive rootfs
}

@test "a VM refuses to share with the host what its own kernel provides" {
    only_in_vm
    local kind
    for kind in pid ipc mount; do
        refuses "$(without "$kind")" "linux.namespaces: a VM cannot share its $kind namespace with the host"
    done
    refuses "$(joining time /proc/self/ns/time)" "linux.namespaces: a VM cannot join a time namespace"
}
