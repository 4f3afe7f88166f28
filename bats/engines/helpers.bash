# shellcheck shell=bash
# Loaded by every file here. test/run sets WAY, and ENGINE: docker, podman, ctr or kubernetes.
load ../assertions
load daemons

setup() {
    NAME=test$BATS_SUITE_TEST_NUMBER
    cd "$BATS_TEST_TMPDIR" || return
}

teardown() {
    [[ -n ${BATS_TEST_COMPLETED:-} ]] || show_daemon_logs
    "remove_all_of_$ENGINE"
    eventually no_longer pgrep '^runcell'
}

remove_all_of_docker() { docker ps --all --quiet | xargs --no-run-if-empty docker rm --force; }

remove_all_of_podman() {
    podman pod rm --all --force --time 0
    podman rm --all --force --time 0
}

remove_all_of_ctr() {
    ctr task list --quiet | xargs --no-run-if-empty ctr task delete --force
    ctr container list --quiet | xargs --no-run-if-empty ctr container delete
}

remove_all_of_kubernetes() { kubectl delete pods --all --grace-period 1; }

# Docker and Podman take the same words.
engine() { "$ENGINE" "$@"; }
engine_run() { engine run --runtime runcell "$@"; }
inspect() { engine inspect --format "{{$1}}" "${2:-$NAME}"; }
has_logged() { engine logs "${2:-$NAME}" 2>&1 | grep -q -- "$1"; }

# prints TEXT COMMAND...: for `eventually`.
prints() { [[ $("${@:2}") == "$1" ]]; }

# is_expected_kernel RELEASE: the host's on the host executor, and otherwise the guest's.
is_expected_kernel() {
    if [[ $WAY == host ]]; then same "$1" "$(uname -r)"; else contains "$1" -runcell; fi
}

# Its input stays open, since `script` would pass an end of file on as a key.
on_terminal() {
    mkfifo keys
    script --quiet --return --command "stty rows 31 cols 97; $1" /dev/null <>keys | tr -d '\r'
}

# Engines set a terminal's size only after the start.
# shellcheck disable=SC2016,SC2034 # It is for the container's shell, in the files that load this one.
AWAIT_SIZE='until [ "$(stty size 2>/dev/null)" = "31 97" ]; do sleep 0.1; done; tty'

netcheck() { "$FIXTURES/netcheck" "$@"; }
