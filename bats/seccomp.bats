#!/usr/bin/env bats
# shellcheck disable=SC2016 # The variables are jq's.
load helpers
load refusal

# The calls' numbers, for spec_call.
case $HOSTTYPE in
aarch64) GETPID=172 UMASK=166 GETPPID=173 GETPGID=155 GETTID=178 GETCPU=168 FUTEX_WAITV=449 ;;
*) GETPID=39 UMASK=95 GETPPID=110 GETPGID=121 GETTID=186 GETCPU=309 FUTEX_WAITV=449 ;;
esac

setup() {
    make_bundle
    add_program spec_call
}

@test "rules give their errors, by argument too, to the workload, its startContainer hook and an exec" {
    local calls="spec_call $GETPID $GETTID $GETCPU $UMASK,1 $UMASK,2 $UMASK,3 $GETPGID,1 $GETPGID,0"
    local expected=(ok EPERM EXDEV EDOM ok EDOM E2BIG ok)
    workload "$calls; grep -E '^(CapEff|Seccomp:)' /proc/self/status | cut -f2; echo ready; exec sleep 600" '
        .process.noNewPrivileges = false
        | .linux.seccomp = {defaultAction: "SCMP_ACT_ALLOW", architectures: ["SCMP_ARCH_X86", "SCMP_ARCH_AARCH64"],
            syscalls: [{names: ["gettid", "not_a_call"], action: "SCMP_ACT_ERRNO"},
                {names: ["getcpu"], action: "SCMP_ACT_ERRNO", errnoRet: 18},
                {names: ["umask"], action: "SCMP_ACT_ERRNO", errnoRet: 33,
                    args: [{index: 0, op: "SCMP_CMP_EQ", value: 1}, {index: 0, op: "SCMP_CMP_EQ", value: 3}]},
                {names: ["getpgid"], action: "SCMP_ACT_ERRNO", errnoRet: 7,
                    args: [{index: 0, op: "SCMP_CMP_MASKED_EQ", value: 1, valueTwo: 1}]}]}'
    edit_config --arg script "$calls >/data/hook" '.hooks.startContainer = [{path: "/bin/sh", args: ["sh", "-c", $script]}]'
    launch "$ID"
    eventually has_printed ready
    same "$(<"$ID.out")" "${expected[@]}" 0000000020000420 2 ready
    same "$(<data/hook)" "${expected[@]}"
    run -0 runcell exec "$ID" sh -c "$calls"
    same "$output" "${expected[@]}"
}

@test "an allow list needs only the workload's calls, answers newer ones with ENOSYS, and can kill" {
    edit_config --argjson calls "[$GETPID, $GETTID, $FUTEX_WAITV, $GETPPID, $GETPID]" '
        .process.args = ["spec_call"] + ($calls | map(tostring))
        | .process.rlimits = [{type: "RLIMIT_CORE", soft: 0, hard: 0}]
        | .linux.seccomp = {defaultAction: "SCMP_ACT_ERRNO", defaultErrnoRet: 13, syscalls: [
            {names: ["execve", "arch_prctl", "brk", "mprotect", "write", "getrandom", "getpid"], action: "SCMP_ACT_ALLOW"},
            {names: ["getppid"], action: "SCMP_ACT_KILL_PROCESS"}]}'
    run -159 runcell run "$ID"
    same "$output" ok EACCES ENOSYS
}

@test "an agent answers notifications on the host, and a VM refuses them" {
    local profile='.linux.seccomp = {defaultAction: "SCMP_ACT_ALLOW", listenerMetadata: "note",
        listenerPath: "'$BUNDLE'/agent.sock", syscalls: [{names: ["getcpu"], action: "SCMP_ACT_NOTIFY"}]}'
    refuses "$profile"' | .linux.seccomp.syscalls[0].names += ["sendmsg"]' "cannot be used for the sendmsg syscall"
    [[ $WAY == host ]] || { refuses "$profile" "linux.seccomp.listenerPath: notifications cannot leave a VM" && return; }
    refuses "$profile" "linux.seccomp.listenerPath: "

    "$FIXTURES/bin/spec_agent" agent.sock 2 >agent.out 3>&- &
    eventually grep -q listening agent.out
    workload "cat /tmp/hook; spec_call $GETCPU" "$profile"'
        | .hooks.startContainer = [{path: "/bin/sh", args: ["sh", "-c", "spec_call '$GETCPU' >/tmp/hook"]}]'
    run -0 runcell run "$ID"
    same "$output" EXDEV EXDEV
    wait $!
    same "$(tail -1 agent.out | jq --raw-output '.fds[], .metadata, .state.id, .pid == .state.pid')" seccompFd note "$ID" true
}

@test "a damaged entry in the cache of filters is compiled again" {
    only_on host
    workload "spec_call $GETTID" '.linux.seccomp = {defaultAction: "SCMP_ACT_ALLOW",
        syscalls: [{names: ["gettid"], action: "SCMP_ACT_ERRNO"}]}'
    run -0 runcell --cache cache run "$ID"
    local entry=(cache/seccomp/*)
    cp "${entry[0]}" intact
    printf '\377\377' | dd of="${entry[0]}" bs=1 seek=$(($(stat -c %s intact) - 24)) conv=notrunc status=none
    run -0 runcell --cache cache run "$ID"
    same "$output" EPERM
    cmp intact "${entry[0]}"
}
