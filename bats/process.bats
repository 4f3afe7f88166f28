#!/usr/bin/env bats
# shellcheck disable=SC2016 # Scripts are for the container's shell.
load helpers
load refusal

CAPABILITIES='grep -E "^(Cap|NoNew)" /proc/self/status | cut -f2 | xargs'

@test "the user, groups, umask, folder, names and environment are the config's" {
    echo 'ann:x:1000:1001::/home/ann:/bin/sh' >rootfs/etc/passwd
    workload 'id -u; id -G; umask; pwd; hostname; cat /proc/sys/kernel/domainname; tr "\0" "|" </proc/1/environ; echo' '
        .process.user = {uid: 1000, gid: 1001, additionalGids: [5, 70000], umask: 23}
        | .process.cwd = "/made/here" | .hostname = "box" | .domainname = "example.test"
        | .process.env = ["A=1", "PATH=/bin", "B=x=y z", "A=2", "EMPTY="]'
    LEAK=1 run -0 runcell run "$ID"
    same "$output" 1000 "1001 5 70000" 0027 /made/here box example.test \
        "A=2|PATH=/bin|B=x=y z|EMPTY=|HOME=/home/ann|"
}

@test "arguments arrive exactly, however odd or long" {
    edit_config '.process.args = ["printf", "[%s]", "", " ", "a\nb", "\"$x\\", "--help", "é😀", "x" * 100000]'
    runcell run "$ID" >got
    printf '[%s]' "" " " $'a\nb' "\"\$x\\" --help é😀 "$(printf 'x%.0s' {1..100000})" | cmp - got
}

@test "root has the capabilities that it is given, and an unknown one is only a warning" {
    workload "$CAPABILITIES; chown 1 /tmp 2>&1 || true" '.process.noNewPrivileges = false
        | .process.capabilities |= map_values(["CAP_KILL", "CAP_NET_RAW", "CAP_FUTURE"])'
    run -0 --separate-stderr runcell run "$ID"
    same "$output" "0000000000000000 0000000000002020 0000000000002020 0000000000002020 0000000000000000 0" \
        "chown: /tmp: Operation not permitted"
    # shellcheck disable=SC2154 # `run` sets it.
    same "$stderr" "runcell: warning: process.capabilities: ignoring unknown capabilities: CAP_FUTURE"
}

@test "another user keeps only its ambient capabilities, and is told of one that cannot be raised" {
    workload "$CAPABILITIES" '.process.user.uid = 1000
        | .process.capabilities += {inheritable: ["CAP_KILL"], ambient: ["CAP_KILL", "CAP_AUDIT_WRITE"]}'
    run -0 runcell run "$ID"
    same "$output" "runcell: warning: can't raise ambient capability CAP_AUDIT_WRITE: it must be both permitted and inheritable" \
        "0000000000000020 0000000000000020 0000000000000020 0000000020000420 0000000000000020 1"
}

@test "rlimits, the scheduler, priorities and the personality hold for the workload and for an exec" {
    local probe='ulimit -n; ulimit -Hn; ulimit -c; cut -d" " -f19,41 /proc/self/stat; ionice -p $$
        cat /proc/self/oom_score_adj; uname -m'
    local expected=(7 99 unlimited "11 3" "best-effort: prio 6" 321 "$(setarch linux32 uname -m)")
    workload "$probe; echo ready; exec sleep 600" '
        .process += {scheduler: {policy: "SCHED_BATCH", nice: 11}, oomScoreAdj: 321,
            ioPriority: {class: "IOPRIO_CLASS_BE", priority: 6},
            rlimits: [{type: "RLIMIT_NOFILE", soft: 7, hard: 99},
                {type: "RLIMIT_CORE", soft: 18446744073709551615, hard: 18446744073709551615}]}
        | .linux.personality = {domain: "LINUX32"}'
    launch "$ID"
    eventually has_printed ready
    same "$(<"$ID.out")" "${expected[@]}" ready
    run -0 runcell exec "$ID" sh -c "$probe"
    same "$output" "${expected[@]}"
}

@test "a container has a session keyring of its own, unless --no-new-keyring" {
    workload 'grep -c "_ses.$0:" /proc/keys' ".process.args += [\"$ID\"] | .linux.maskedPaths = []"
    run -1 runcell run --no-new-keyring "$ID"
    same "$output" 0
    run -0 runcell run "$ID"
    same "$output" 1
}

@test "--pidfd-socket is sent a handle on the process, and a socket that is missing fails the run" {
    only_on host
    workload 'echo it ran'
    run -1 runcell run --pidfd-socket missing "$ID"
    contains "$output" "--pidfd-socket: "
    nothing_is_left

    "$FIXTURES/bin/spec_pidfd" pidfd.sock >received 3>&- &
    eventually grep -q listening received
    create --pidfd-socket pidfd.sock "$ID"
    wait $!
    same "$(<received)" listening "$(state_of pid)"
}

@test "the workload is not pinned to its caller's processor" {
    only_on host
    [[ $(nproc) -gt 1 ]] || skip "there is one processor"
    workload nproc
    run -0 taskset --cpu-list "$(grep -oP 'Cpus_allowed_list:\s*\K\d+' /proc/self/status)" "${RUNCELL[@]}" run "$ID"
    [ "$output" -ge "$(nproc)" ]
}

@test "a memory policy is set on the host, and refused in a VM" {
    local policy='.linux.memoryPolicy = {mode: "MPOL_INTERLEAVE", nodes: "0"}'
    [[ $WAY == host ]] || { refuses "$policy" "linux.memoryPolicy: the host's memory nodes" && return; }
    [[ -e /proc/self/numa_maps ]] || skip "this kernel has no NUMA"
    workload 'head -1 /proc/self/numa_maps | cut -d" " -f2' "$policy"
    run -0 runcell run "$ID"
    same "$output" interleave:0
}

@test "a config with a byte-order mark, CRLF, nulls, unknown keys and another letter case runs the same" {
    workload 'echo "$PWD $(hostname)"' '.Hostname = "odd" | del(.hostname) | .process.CWD = "/tmp" | del(.process.cwd)
        | .hooks = null | .linux.sysctl = null | .process.user.additionalGids = null | .comment = {a: [1]}'
    sed -i '1s/^/\xef\xbb\xbf/; s/$/\r/' config.json
    run -0 runcell run "$ID"
    same "$output" "/tmp odd"
}

@test "what runcell does not build is refused by name" {
    refuses '.process.selinuxLabel = "a:b:c"' "process.selinuxLabel: this host does not run SELinux"
    refuses '.linux.mountLabel = "a:b:c"' "linux.mountLabel: this host does not run SELinux"
    refuses '.linux.intelRdt = {closID: "gold"}' "linux.intelRdt: is not supported"
    refuses '.linux.netDevices = {eth7: {}}' "linux.netDevices: is not supported"
    refuses '.vm.kernel.path = "/boot/vmlinuz"' "vm: is not supported"
}
