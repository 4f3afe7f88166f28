#!/usr/bin/env bats
# shellcheck disable=SC2016,SC2030,SC2031 # Scripts are for the container's shell, and variables for one test.
load helpers

@test "a container goes through create, start, wait and delete" {
    workload 'echo out; echo err >&2; echo kept >/tmp/file; echo bound >/data/file; exit 7'
    runcell create --pid-file pid "$ID" </dev/null >out 2>err
    has_status created
    same "$(wc -l <pid) $(<pid)" "0 $(state_of pid)"
    same "$(state_of bundle)" "$BUNDLE"
    [ ! -s out ]

    runcell start "$ID"
    run -7 runcell wait "$ID"
    has_status stopped
    same "$(state_of pid)" 0
    same "$(cat out err rootfs/tmp/file data/file)" out err kept bound
    run -7 runcell wait "$ID"
    runcell delete "$ID"
    nothing_is_left
}

@test "run gives the workload's status, from any folder, and cleans up" {
    workload 'echo $$ "$(hostname)"; exit 42'
    cd /
    run -42 runcell run --bundle "$BUNDLE" "$ID"
    same "$output" "1 runcell"
    nothing_is_left
}

@test "run --keep leaves a stopped container" {
    workload 'exit 3'
    run -3 runcell run --keep "$ID"
    has_status stopped
    run -3 runcell wait "$ID"
}

@test "the kernel is the host's only on the host executor" {
    workload 'uname -r; cat /proc/sys/kernel/random/boot_id'
    run -0 runcell run "$ID"
    if [[ $WAY == host ]]; then
        same "$output" "$(uname -r)" "$(</proc/sys/kernel/random/boot_id)"
    else
        [[ ${lines[0]} == 6.12.*-runcell && ${lines[1]} != "$(</proc/sys/kernel/random/boot_id)" ]]
    fi
}

@test "the workload is pid 1: it gets the signals that it handles, and SIGKILL" {
    workload 'trap "echo usr1" USR1; trap "echo rt" 37; echo ready; while :; do sleep 0.1; done'
    launch "$ID"
    eventually has_printed ready
    runcell kill "$ID"
    runcell kill "$ID" usr1
    eventually has_printed usr1
    kill -37 "$(state_of pid)"
    eventually has_printed rt
    has_status running
    runcell kill "$ID" SIGKILL
    run -137 runcell wait "$ID"
    run -1 runcell kill "$ID" 9
    contains "$output" "container not running"
}

@test "run passes its signals on" {
    workload 'trap "exit 9" TERM; echo ready; while :; do sleep 0.1; done'
    "${RUNCELL[@]}" run "$ID" &>"$ID.out" &
    eventually has_printed ready
    kill -TERM $!
    local status=0
    wait $! || status=$?
    same "$status" 9
    nothing_is_left
}

@test "SIGKILL to the reported pid stops the container" {
    workload 'sleep 600'
    launch "$ID"
    kill -KILL "$(state_of pid)"
    run -137 runcell wait "$ID"
    has_status stopped
    runcell delete "$ID"
    nothing_is_left
}

@test "each step is refused in the wrong state" {
    workload 'sleep 600'
    create "$ID"
    run -1 runcell create "$ID"
    contains "$output" "already exists"
    runcell start "$ID"
    run -1 runcell start "$ID"
    contains "$output" "already running"
    run -1 runcell delete "$ID"
    contains "$output" "not stopped: running"
    runcell delete --force "$ID"
    nothing_is_left
    for command in state start kill wait delete; do
        run -1 runcell "$command" "$ID"
        contains "$output" "does not exist"
    done
    runcell delete --force "$ID"
}

@test "a created container can be deleted or killed without running" {
    workload 'touch /data/ran'
    create "$ID"
    runcell delete "$ID"
    nothing_is_left
    create "$ID"
    runcell kill "$ID" KILL
    eventually has_status stopped
    run -1 runcell start "$ID"
    contains "$output" "has stopped"
    [ ! -e data/ran ]
}

@test "list shows every container, and later commands need only --root" {
    workload 'sleep 600' '.annotations = {"a.b": "c"}'
    same "$(runcell list --format json)" null
    create "$ID"
    launch "${ID}2"
    RUNCELL=("${AS_USER[@]}" "$PROGRAM" --root "$STATE")
    same "$(runcell list --quiet)" "$ID" "${ID}2"
    same "$(runcell list -f json | jq -r '.[] | "\(.status) \(.annotations["a.b"])"')" "created c" "running c"
    run -0 runcell list
    [[ ${lines[0]} =~ ^ID\ +PID\ +STATUS\ +BUNDLE\ +CREATED\ +OWNER\ +EXECUTOR\ +ACCEL\ +CPUS\ +MIB$ ]]
    [[ ${lines[1]} =~ ^$ID\ +[0-9]+\ +created\ +$BUNDLE\  ]]
}

@test "a reused pid is not taken for the container" {
    workload 'true'
    runcell run --keep "$ID"
    sleep 0.02 # Start times count in ticks of 10 ms, within which no pid comes round again.
    sleep 600 3>&- &
    jq ".process.pid = $!" "$STATE/$ID/state.json" >edited
    cat edited >"$STATE/$ID/state.json"
    has_status stopped
    run -1 runcell kill "$ID" KILL
    runcell delete --force "$ID"
    kill $!
}

@test "a create that is killed leaves a stopped container, which delete removes" {
    workload 'true' ".hooks.createRuntime = [{path: \"/bin/sh\", args: [\"sh\", \"-c\", \"echo \$\$ >$BUNDLE/data/hook; exec sleep 600\"]}]"
    "${RUNCELL[@]}" create "$ID" </dev/null &>/dev/null 3>&- &
    eventually test -s data/hook
    has_status creating
    kill -KILL $!
    eventually has_status stopped
    kill -KILL "$(<data/hook)" || true
    runcell delete "$ID"
    nothing_is_left
}

@test "a VM answers a message that it does not know with an error, and goes on" {
    only_in_vm
    workload 'sleep 600'
    launch "$ID"
    run -0 "$FIXTURES/bin/ask-unknown" "$STATE/$ID" "$ID"
    same "$(grep -c "speaks revision 3 of runcell's messages, and does not know this one" <<<"$output")" 3
    same "${lines[-1]}" "exited with 0"
    has_status running
}
