# shellcheck shell=bash

# daemon COMMAND...: leaves its output in $FIXTURES/NAME.log, and keeps none of the descriptors that bats waits on.
daemon() { setsid --fork "$@" </dev/null &>>"$FIXTURES/${1##*/}.log" 3>&- 4>&-; }

start_docker() {
    daemon dockerd --containerd /run/containerd/containerd.sock
    eventually docker version
}

show_daemon_logs() { grep --no-filename -E 'level=(error|fatal)|^[EF][0-9]{4} ' "$FIXTURES"/*.log | tail --lines=8; }
