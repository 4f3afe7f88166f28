#!/usr/bin/env bats
# Many containers, with nothing left behind. SOAK makes them as many as docs/security.md says.
load helpers

case $WAY${SOAK:+-soak} in
host) LIFECYCLES=100 ALIVE=20 ;;
host-soak) LIFECYCLES=1000 ALIVE=100 ;;
kvm-soak) LIFECYCLES=300 ALIVE=100 ;;
*) LIFECYCLES=10 ALIVE=3 ;;
esac

# Descriptors end with their processes.
traces() {
    pgrep --list-name 'runcell|qemu|slirp|^sleep' 2>/dev/null || true
    cat /proc/self/mountinfo
    find /sys/fs/cgroup -type d -name "*$ID*" 2>/dev/null || true
    find "$STATE" /run "$FIXTURES/cache" rootfs data | sort
}

setup() {
    make_bundle
    workload true '.annotations["runcell.memory-mib"] = "128"'
    runcell run "$ID" # It leaves the template and the mount points.
    eventually has_no_process
    traces >before
}

leaves_no_trace() { diff before <(traces) >difference; }
nothing_has_leaked() { eventually leaves_no_trace || { cat difference && false; }; }

# for_each COUNT SCRIPT: ten at a time, with the runtime's command in "$@", a number in $N and an id in $NAME.
for_each() {
    seq "$1" | xargs --max-procs 10 -I{} env N={} NAME="$ID-{}" sh -ec "$2" sh "${RUNCELL[@]}" 3>&-
}

# shellcheck disable=SC2016 # Scripts are for another shell.
@test "lifecycles, ten at a time, neither fail nor leak" {
    workload 'read -r number; echo "from $number"; exit $((number % 100))'
    mkdir outputs
    for_each "$LIFECYCLES" 'echo "$N" | "$@" create "$NAME" >"outputs/$N"
        "$@" start "$NAME"
        "$@" wait "$NAME" && status=0 || status=$?
        "$@" delete "$NAME"
        read -r output <"outputs/$N"
        [ "$status $output" = "$((N % 100)) from $N" ]'
    same "$(find outputs -type f | wc -l)" "$LIFECYCLES"
    nothing_has_leaked
}

# shellcheck disable=SC2016
@test "many containers are alive at once, each answers, and none leaks" {
    workload 'exec sleep 100000'
    for_each "$ALIVE" '"$@" run --detach "$NAME" </dev/null >/dev/null'
    for_each "$ALIVE" '[ "$("$@" exec "$NAME" echo "$N")" = "$N" ]'
    same "$(runcell list | grep -c running)" "$ALIVE"
    for_each "$ALIVE" '"$@" delete --force "$NAME"'
    nothing_has_leaked
}

# shellcheck disable=SC2016
@test "execs leave no descriptor in the monitor" {
    only_in_vm
    workload 'exec sleep 100000'
    launch "$ID"
    sockets() { find "/proc/$(pgrep --exact runcell-monitor)/fd" -lname 'socket:*' | wc -l; }
    held=$(sockets)
    for_each "$LIFECYCLES" '"$@" exec "${NAME%-*}" true </dev/null'
    holds_no_more() { (($(sockets) <= held)); }
    eventually holds_no_more
}
