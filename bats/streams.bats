#!/usr/bin/env bats
# shellcheck disable=SC2016 # Scripts are for the container's shell.
load helpers

@test "the three streams are separate, byte-exact, and end" {
    head -c 3000000 /dev/urandom >input
    workload 'tee /tmp/copy; tr a-z A-Z </tmp/copy >&2'
    runcell run "$ID" <input >out 2>err
    cmp input out
    LC_ALL=C tr '[:lower:]' '[:upper:]' <input | cmp - err
}

@test "output is drained before the exit, even for a slow reader" {
    workload 'head -c 1000000 /dev/zero; exit 5'
    run -0 bash -c '"$@" | { sleep 1; wc -c; }; echo "${PIPESTATUS[0]}"' _ "${RUNCELL[@]}" run "$ID"
    same "$output" 1000000 5
}

@test "output and errors that share a file keep their order" {
    workload 'for i in $(seq 200); do echo "out $i"; echo "err $i" >&2; done'
    runcell run "$ID" &>got
    for i in {1..200}; do printf 'out %s\nerr %s\n' "$i" "$i"; done | cmp - got
}

@test "a workload whose reader has gone gets SIGPIPE" {
    workload 'yes; echo "status $?" >&2'
    runcell run "$ID" 2>err | head -1
    same "$(<err)" "status 141"
}

@test "a blocked stream holds up neither another stream nor a kill" {
    workload 'yes & sleep 1; echo alive >&2; sleep 600'
    mkfifo blocked
    exec {held}<>blocked
    runcell run --detach "$ID" </dev/null >blocked 2>"$ID.out"
    eventually has_printed alive
    runcell kill "$ID" KILL
    run -137 runcell wait "$ID"
    exec {held}<&-
}

@test "closed standard streams do not become the runtime's own files" {
    workload 'cat; echo noise; echo noise >&2; echo done >/data/file'
    runcell run "$ID" <&- >&- 2>&-
    same "$(<data/file)" "done"
}

@test "--preserve-fds passes descriptors both ways, and no others" {
    workload 'cat <&3 >&4; ls /proc/1/fd; true'
    echo through >input
    runcell run --preserve-fds 2 "$ID" 3<input 4>output 5<input >listing
    same "$(<output)" through
    same "$(grep -vx '1[0-9]' listing)" 0 1 2 3 4
    run -1 runcell run --preserve-fds 60 "$ID"
    contains "$output" "--preserve-fds: descriptor"
}

@test "the log goes to --log, with the phases, and never to the container's streams" {
    workload 'echo only'
    run -0 runcell --debug --log data/log --log-format json run "$ID"
    same "$output" only
    phases=$(jq --raw-output 'select(.level == "info" and .time).msg' data/log | grep "^phases of run $ID:")
    contains "$phases" " runtime.start="
    [[ $WAY == host ]] || contains "$phases" " monitor.confine="
    [[ $WAY == host ]] || contains "$phases" " guest.mounts="
}
