#!/usr/bin/env bats
# shellcheck disable=SC2016 # Scripts are for the container's shell.
load helpers

launch_sleeper() {
    workload 'echo mark >/dev/shm/mark; echo ready; exec sleep 600' "${1:-.}"
    launch "$ID"
    eventually has_printed ready
}

@test "exec joins the container, and passes on input, output and status" {
    launch_sleeper '.process.env += ["FIRST=one"]'
    run -9 runcell exec --env SECOND=two --cwd /tmp "$ID" sh -c \
        'cat - /dev/shm/mark; echo "$FIRST $SECOND $PWD $(hostname) $(cat /proc/1/comm)"; exit 9' <<<in
    same "$output" in mark "one two /tmp runcell sleep"
    run -143 runcell exec "$ID" sh -c 'kill $$'
    run -0 runcell exec "$ID" echo --help -d
    same "$output" "--help -d"
    run -0 runcell exec --preserve-fds 1 "$ID" -- sh -c 'cat <&3' 3<<<preserved
    same "$output" preserved
}

@test "exec takes its user, groups and capabilities from flags" {
    needs_root
    launch_sleeper
    run -0 runcell exec -u 1000:2000 -g 3000 -g 4000 "$ID" sh -c 'id -u; id -G; touch /data/made'
    same "$output" 1000 "2000 3000 4000"
    same "$(stat -c %u:%g data/made)" 1000:2000
    run -1 runcell exec "$ID" chown 5:5 /data/made
    runcell exec --cap CAP_CHOWN "$ID" chown 5:5 /data/made
    same "$(stat -c %u:%g data/made)" 5:5
    run -0 runcell exec --no-new-privs=false "$ID" grep NoNewPrivs /proc/self/status
    same "$output" $'NoNewPrivs:\t0'
}

@test "a detached exec has a pid that takes signals, SIGKILL included" {
    launch_sleeper
    jq '.process | .args = ["sh", "-c", "trap \"echo got\" USR1; echo armed; while :; do sleep 0.1; done # marked"]' \
        config.json >process.json
    runcell exec --process process.json --detach --pid-file pid "$ID" </dev/null &>exec.out
    eventually has_printed armed exec
    kill -USR1 "$(<pid)"
    eventually has_printed got exec
    kill -KILL "$(<pid)"
    eventually runcell exec "$ID" sh -c '[ "$(cat /proc/[0-9]*/cmdline | grep -ac "mar[k]ed")" = 0 ]'
    has_status running
}

@test "exec ends when its process does, though a child lives on" {
    launch_sleeper
    runcell exec "$ID" sh -c 'sleep 500 & echo left' >exec.out 2>&1
    same "$(<exec.out)" left
    runcell exec "$ID" sh -c 'ps | grep "sleep 50[0]"'
}

@test "an exec that cannot run fails with 255, and harms nothing" {
    launch_sleeper
    run -255 runcell exec "$ID" missing
    contains "$output" "executable file not found"
    run -255 runcell exec "$ID" /etc
    contains "$output" "permission denied"
    run -255 runcell exec --cwd /nowhere "$ID" true
    contains "$output" "no such file or directory"
    run -255 runcell exec --user name "$ID" true
    contains "$output" "not a numeric id"
    runcell exec "$ID" true
    runcell kill "$ID" KILL
    eventually has_status stopped
    run -255 runcell exec "$ID" true
    contains "$output" "stopped container"
}

@test "execs run side by side, and end with the container" {
    launch_sleeper
    local execs=() status
    for n in 1 2 3 4; do
        "${RUNCELL[@]}" exec "$ID" sh -c "echo up $n; exec sleep 600" </dev/null &>"$n.out" 3>&- &
        execs+=($!)
    done
    for n in 1 2 3 4; do eventually has_printed "up $n" "$n"; done
    runcell delete --force "$ID"
    for pid in "${execs[@]}"; do
        status=0
        wait "$pid" || status=$?
        same "$status" 137
    done
    nothing_is_left
}
