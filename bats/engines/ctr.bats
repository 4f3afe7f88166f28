#!/usr/bin/env bats
# shellcheck disable=SC2016 # Scripts are for the container's shell.
load helpers

ctr_run() { ctr run --runc-binary /usr/local/bin/runcell "$@"; }
ctr_exec() { ctr task exec --exec-id "exec$RANDOM" "$NAME" "$@"; }
status() { ctr task list | awk -v name="$NAME" '$1 == name { print $3 }'; }

@test "run passes on three streams and a status" {
    run -7 --separate-stderr ctr_run --rm "$IMAGE" "$NAME" sh -c 'uname -r; head -1; echo trouble >&2; exit 7' <<<typed
    is_expected_kernel "${lines[0]}"
    same "${lines[1]}" typed
    # shellcheck disable=SC2154 # run sets it.
    same "$stderr" trouble
    run -1 ctr_run --rm "$IMAGE" "$NAME" missing
    contains "$output" "executable file not found"
}

@test "run -t gives a terminal of the caller's size" {
    run -0 on_terminal "ctr run --runc-binary /usr/local/bin/runcell --rm -t $IMAGE $NAME sh -c '$AWAIT_SIZE'"
    same "$output" /dev/pts/0
}

@test "mounts, a read-only root, limits and the host's network hold" {
    run -137 ctr_run --rm --read-only --mount "type=bind,src=$PWD,dst=/tmp,options=rbind:rw" --net-host \
        --memory-limit 33554432 --cpus 1 "$IMAGE" "$NAME" sh -c 'touch /new 2>/tmp/said
            echo far | nc outside.test 7 | tail -1 >>/tmp/said; exec dd if=/dev/zero of=/dev/null bs=256M count=1'
    same "$(<said)" "touch: /new: Read-only file system" far
}

@test "a task logs, takes execs, is listed and measured, pauses, and dies of a signal" {
    ctr_run --detach --log-uri "file://$PWD/log" "$IMAGE" "$NAME" sh -c 'trap "exit 3" TERM; echo ready; sleep 600 & wait'
    eventually grep -q ready log
    run -4 ctr_exec sh -c 'echo said; exit 4'
    same "$output" said
    contains "$(ctr task ps "$NAME")" "$(ctr task list | awk 'NR == 2 { print $2 }')"
    [[ $(ctr task metrics "$NAME") =~ memory.usage(_in_bytes)?\ +[1-9] ]]

    ctr task pause "$NAME"
    same "$(status)" PAUSED
    ctr task resume "$NAME"
    ctr task kill "$NAME"
    eventually prints STOPPED status
    run ctr task delete "$NAME"
    contains "$output" "exit code 3"
}

@test "a task outlives a restart of containerd" {
    ctr_run --detach --null-io "$IMAGE" "$NAME"
    daemon=$(pgrep --exact containerd)
    kill "$daemon"
    eventually no_longer kill -0 "$daemon"
    daemon containerd
    eventually prints RUNNING status
    is_expected_kernel "$(ctr_exec uname -r)"
}

@test "the manual's example runs" {
    ctr image tag "$IMAGE" docker.io/library/busybox:latest
    is_expected_kernel "$(bash -ec "$(example docs/engines/containerd.md "ctr run")")"
}
