#!/usr/bin/env bats
# shellcheck disable=SC2016 # Scripts are for the container's shell.
#
# Containers that share namespaces, and so a VM. Each test starts with a first container, $FIRST.
load helpers

setup() {
    make_bundle
    add_program netcheck
    FIRST=first-$ID
}

# launch_first [FILTER]: afterwards the config is that of a member, as CRI writes one.
launch_first() {
    cp config.json plain.json
    workload 'exec sleep 600' "${1:-.}"' | .hostname = "pod"'
    launch "$FIRST"
    mv plain.json config.json
    edit_config 'del(.hostname)'
    share ipc uts
    [[ ${1:-} == *'type: "network"'* ]] || share network
}

share() {
    local kind
    for kind in "$@"; do
        edit_config --arg type "$kind" --arg path "/proc/$(state_of pid "$FIRST")/ns/${kind%work}" \
            '.linux.namespaces |= map(select(.type != $type)) + [{$type, $path}]'
    done
}

first() { runcell exec "$FIRST" "$@"; }

@test "members share a kernel, a loopback, ipc and a hostname, but not their processes or roots" {
    launch_first
    cp -a rootfs second
    touch second/own
    workload 'hostname renamed; touch /dev/mqueue/queue; exec netcheck serve tcp:127.0.0.1:80' \
        "$(with_capabilities SYS_ADMIN)"' | .root.path = "second"'
    launch "$ID"
    eventually has_printed ready
    same "$(first sh -c 'netcheck call tcp:127.0.0.1:80; hostname; ls /dev/mqueue; ls /own 2>/dev/null; pidof netcheck')" \
        "from 127.0.0.1" renamed queue
    same "$(runcell exec "$ID" sh -c 'ls /own; cat /proc/sys/kernel/random/boot_id')" \
        /own "$(first cat /proc/sys/kernel/random/boot_id)"
}

@test "a member starts, dies and starts again on its own, and lets go of its locks" {
    launch_first
    workload 'echo >>/data/runs; wc -l </data/runs; exit 5'
    for count in 1 2; do
        run -5 runcell run "$ID"
        same "$output" $count
    done
    workload . '.process.args = ["missing"]'
    run -1 runcell run "$ID"
    contains "$output" "executable file not found"

    add_program files_locks
    touch data/lock
    workload 'exec files_locks hold flock /data/lock'
    launch "$ID"
    eventually has_printed got
    run -1 flock --nonblock data/lock true
    kill -KILL "$(state_of pid)"
    flock --wait 120 data/lock true
    runcell delete --force "$ID"
    has_status running "$FIRST"
    runcell delete --force "$FIRST"
    nothing_is_left
}

@test "a volume is one mount, with its sockets, whoever leaves first; a reader cannot write" {
    launch_first '.mounts |= map(select(.destination != "/data"))'
    workload 'echo ready; exec sleep 600'
    launch "early-$ID"
    workload 'exec netcheck serve unix:/data/socket'
    launch "$ID"
    eventually has_printed ready
    runcell delete --force "early-$ID"
    echo edited >data/file

    workload 'netcheck call unix:/data/socket; cat /data/file; touch /data/new 2>&1 | grep -c Read-only' \
        '(.mounts[] | select(.destination == "/data")).options += ["ro"]'
    run -0 runcell run "reader-$ID"
    same "$output" "from 0:0" edited 1
}

@test "the first container's volumes and an engine's /dev/shm are shared too" {
    mkdir shm
    mount -t tmpfs -o size=3m shm shm
    edit_config '.mounts += [{destination: "/dev/shm", type: "bind", source: "shm", options: ["rbind"]}]'
    launch_first
    workload 'echo kept >/dev/shm/file; df /dev/shm | awk "NR > 1 { print \$2 }"; exec netcheck serve unix:/data/socket'
    launch "$ID"
    eventually has_printed ready
    same "$(head -1 "$ID.out")" 3072
    same "$(first sh -c 'cat /dev/shm/file; netcheck call unix:/data/socket')" kept "from 0:0"
    same "$(ls shm)" "$([[ $WAY != host ]] || echo file)"
    umount shm
}

@test "in a shared pid namespace, members see each other, and each one's processes end with it" {
    launch_first
    share pid
    workload 'tail -f /dev/null & pidof sleep; wait'
    launch "$ID"
    eventually has_printed '^1$'
    # The first process reaps nothing, but a zombie has no command line.
    sees_tail() { first sh -c 'cat /proc/[0-9]*/cmdline 2>/dev/null' | grep -qaP '(^|\0)tail\0'; }
    eventually sees_tail
    runcell kill "$ID" KILL
    run -137 runcell wait "$ID"
    eventually no_longer sees_tail
}

@test "a member has its own limits, and is paused alone" {
    launch_first
    workload 'while :; do echo >>/data/beats; sleep 0.1; done' '.linux.resources.memory = {limit: 33554432, swap: 33554432}'
    launch "$ID"
    run -137 runcell exec "$ID" dd if=/dev/zero of=/dev/null bs=64M count=1
    first dd if=/dev/zero of=/dev/null bs=64M count=1
    same "$(runcell events --stats "$ID" | jq .data.memory.usage.limit)" 33554432

    runcell pause "$ID"
    has_status paused
    beats=$(first sh -c 'sleep 1; wc -l </data/beats')
    same "$(first sh -c 'sleep 1; wc -l </data/beats')" "$beats"
    runcell resume "$ID"
    beats_again() { (($(wc -l <data/beats) > beats)); }
    eventually beats_again
}

@test "members share the first container's memory limit, and only the offender dies of it" {
    only_in_vm
    launch_first '.linux.resources.memory.limit = 67108864'
    workload 'exec dd if=/dev/zero of=/dev/null bs=100M count=1'
    run -137 runcell run "$ID"
    first true
}

@test "a pod's VM grows as members join" {
    only_in_vm
    launch_first '.annotations["runcell.memory-mib"] = "128"'
    workload 'dd if=/dev/zero of=/dev/null bs=200M count=1' '.linux.resources.memory.limit = 268435456'
    runcell run "$ID"
}

# bats test_tags=hosts
@test "a VM lives until its last container ends, under its limits, and leaves nothing" {
    launch_first '.linux.resources.memory.limit = 134217728'
    workload 'cat /proc/sys/kernel/random/boot_id >/data/boot; exec netcheck serve tcp:127.0.0.1:80'
    launch "$ID"
    eventually has_printed ready
    runcell kill "$FIRST" KILL
    run -137 runcell wait "$FIRST"
    runcell delete "$FIRST"
    same "$(runcell list --quiet)" "$ID"
    # There KVM's thread, which this pid namespace cannot name, keeps it until the VM ends.
    [[ $(uname -r) == 6.1.* ]] || same "$(find /sys/fs/cgroup -name "$FIRST")" ""
    [[ $WAY == host ]] || run -137 runcell exec "$ID" dd if=/dev/zero of=/dev/null bs=200M count=1

    FIRST=$ID share ipc uts network
    workload 'cmp /data/boot /proc/sys/kernel/random/boot_id && netcheck call tcp:127.0.0.1:80'
    same "$(runcell run "$ID-later")" "from 127.0.0.1"
    runcell delete --force "$ID"
    eventually has_no_process
    same "$(find /sys/fs/cgroup -name '*runcell-vm-*')" ""
    nothing_is_left
}

@test "a pod that is made of namespaces alone has one VM, which no member's limit or end holds back" {
    local kind
    for kind in ipc uts network; do
        touch "$kind"
        unshare "--${kind%work}=$kind" true
        edit_config --arg type "$kind" --arg path "$PWD/$kind" '.linux.namespaces |= map(select(.type != $type)) + [{$type, $path}]'
    done
    nsenter --net=network ip link set lo up
    edit_config 'del(.hostname)'
    workload 'touch /dev/mqueue/queue; exec netcheck serve tcp:127.0.0.1:80' '.linux.resources.memory.limit = 33554432'
    launch "$FIRST"
    eventually has_printed ready "$FIRST"
    workload 'exec sleep 600' 'del(.linux.resources.memory)'
    launch "$ID"
    same "$(runcell exec "$ID" sh -c 'netcheck call tcp:127.0.0.1:80; dd if=/dev/zero of=/dev/null bs=100M count=1 2>&- && ls /dev/mqueue')" \
        "from 127.0.0.1" queue
    runcell pause "$FIRST"
    runcell exec "$ID" true
    runcell delete --force "$FIRST"
    same "$(runcell exec "$ID" ls /dev/mqueue)" queue
    runcell delete --force "$ID"
    eventually has_no_process
    nothing_is_left
    umount ipc uts network
}

@test "each member keeps to its cpuset, and the VM to their union" {
    (($(nproc) > 1)) || skip "there is one processor"
    allowed() { sed -n 's/^Cpus_allowed_list:\t//p' "$@"; }
    vm_runs_on() { [[ $WAY == host || $(allowed "/proc/$(state_of pid "$FIRST")/status") == "$1" ]]; }
    launch_first
    workload 'exec sleep 600' '.linux.resources.cpu = {cpus: "1", mems: "0"}'
    launch "$ID"
    same "$(runcell exec "$ID" cat /proc/1/status | allowed)" 1
    vm_runs_on 1
    edit_config '.linux.resources.cpu.cpus = "0"'
    launch "$ID-other"
    vm_runs_on 0-1
    runcell delete --force "$ID-other"
    vm_runs_on 1
    runcell update --cpuset-cpus 0-1 "$ID"
    same "$(runcell exec "$ID" nproc)" 2
    vm_runs_on 0-1
}

@test "on the host's network, members are those that share the ipc namespace" {
    launch_first '.linux.namespaces -= [{type: "network"}]'
    workload 'cat /proc/sys/kernel/random/boot_id' '.linux.namespaces -= [{type: "network"}]'
    run -0 runcell run "$ID"
    same "$output" "$(first cat /proc/sys/kernel/random/boot_id)"
}

@test "what a member cannot have is refused by name, and the VM goes on" {
    only_in_vm
    launch_first
    turned_away() {
        cp config.json good.json
        edit_config "$1"
        run -1 runcell run "$ID"
        contains "$output" "$2"
        mv good.json config.json
    }
    turned_away '.linux.resources.blockIO.weight = 100' "blockIO: it holds for a whole VM"
    turned_away '.linux.namespaces += [{type: "user"}] | .linux.uidMappings = [{containerID: 0, hostID: 100000, size: 1}]
        | .linux.gidMappings = .linux.uidMappings' "must share its user namespace"
    turned_away '(.linux.namespaces[] | select(.type == "network")) |= {type}' "with a process outside it"
    touch foreign
    unshare --ipc=foreign true
    turned_away "(.linux.namespaces[] | select(.type == \"ipc\")).path = \"$PWD/foreign\"" "with a process outside it"
    umount foreign
    runcell pause "$FIRST"
    turned_away . "is paused"
    runcell resume "$FIRST"
    first true
}
