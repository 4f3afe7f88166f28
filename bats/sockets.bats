#!/usr/bin/env bats
# Unix sockets and FIFOs, bound themselves or in a bound folder, connect a container and the host.
# shellcheck disable=SC2016 # Scripts are for the container's shell.
load helpers

setup() {
    make_bundle
    add_program netcheck
    SERVERS=()
}

teardown() {
    remove_containers
    [[ ${#SERVERS[@]} -eq 0 ]] || kill "${SERVERS[@]}" 2>/dev/null || true
}

# serve PATH [KIND]: an echo server on the host, which says whose connection it has.
serve() {
    "${AS_USER[@]}" "$FIXTURES/bin/netcheck" serve "${2:-unix}:$1" &>"$1.out" 3>&- &
    SERVERS+=($!)
    eventually has_printed ready "$1"
}

bind_socket() {
    edit_config --arg source "$BUNDLE/$1" --arg destination "$2" \
        '.mounts += [{destination: $destination, type: "bind", source: $source, options: ["bind"]}]'
}

@test "bound sockets carry large streams and many callers, each to its own server" {
    serve agent
    serve stopped
    kill "${SERVERS[1]}"
    wait "${SERVERS[1]}" || true
    edit_config '.mounts += [{destination: "/run", type: "tmpfs", source: "tmpfs"}]'
    bind_socket stopped /stopped.sock
    bind_socket agent /run/ssh/agent.sock
    workload 'stat -c %F /run/ssh/agent.sock
        netcheck call unix:/stopped.sock 2>/dev/null || echo nobody
        netcheck call unix:/run/ssh/agent.sock 1000000
        netcheck call unix:/run/ssh/agent.sock 1000 20'
    run -0 runcell run "$ID"
    local owner=${USER_ID:-0}
    same "$output" socket nobody "from $owner:$owner" "from $owner:$owner"
    nothing_is_left
}

@test "a socket keeps its owner and mode, and its server sees the container's user" {
    needs_root
    serve shared
    serve private
    chown 0:30 shared
    chmod 660 shared private
    bind_socket shared /shared
    bind_socket private /private
    workload 'stat -c "%u:%g %a" /shared; netcheck call unix:/shared; netcheck call unix:/private' \
        '.process.user = {uid: 1000, gid: 2000, additionalGids: [30]}'
    run -1 runcell run "$ID"
    same "$output" "0:30 660" "from 1000:2000" "netcheck: connect: permission denied"
}

@test "a container that may change user is seen as the user that calls" {
    needs_root
    serve database
    chmod 777 database
    bind_socket database /database
    workload 'sleep 600' "$(with_capabilities SETUID SETGID)"
    launch "$ID"
    same "$(runcell exec --user 70:71 "$ID" netcheck call unix:/database)" "from 70:71"
    same "$(runcell exec "$ID" netcheck call unix:/database)" "from 0:0"
}

@test "sockets and FIFOs behave through the host as they do on one machine" {
    add_program files_streams
    workload 'timeout 300 files_streams /data /twin' '.mounts += [{source: "data", destination: "/twin", options: ["bind"]}]'
    run -0 runcell run "$ID"
    nothing_is_left
}

@test "a server in a volume is reached by the host and by another container, and sees who calls" {
    needs_root
    chmod 777 data .
    workload 'umask 0; exec netcheck serve unix:/data/socket' '.process.user = {uid: 70, gid: 71}'
    launch "$ID"
    eventually has_printed ready
    same "$(stat -c '%F %u:%g' data/socket)" "socket 70:71"
    same "$(setpriv --reuid 5 --regid 6 --clear-groups "$FIXTURES/bin/netcheck" call unix:data/socket 300000 4)" "from 5:6"
    workload 'netcheck call unix:/data/socket' '.process.user = {uid: 8, gid: 9} | .mounts[-1].options += ["ro"]'
    same "$(runcell run "$ID-client")" "from 8:9"
    runcell delete --force "$ID"
    run -1 "$FIXTURES/bin/netcheck" call unix:data/socket
    contains "$output" "connection refused"
}

@test "a bound datagram socket gets the container's messages, and is told its user" {
    needs_root
    serve log unixgram
    chmod 666 log
    bind_socket log /dev/log
    workload 'logger -t tag text' '.process.user = {uid: 70, gid: 71}'
    runcell run "$ID"
    eventually has_printed "^from 70:71 .*tag: text" log
}

@test "FIFOs carry text both ways, in a volume or bound themselves" {
    mkfifo data/question answer
    [[ -z $USER_ID ]] || chown "$USER_ID" data/question answer
    bind_socket answer /answer
    workload 'tr a-z A-Z </data/question >/answer'
    launch "$ID"
    echo word >data/question 3>&- &
    same "$(cat answer)" WORD
}

@test "the host checks the modes of the folders above a socket, whatever the guest has" {
    only_in_vm
    needs_root
    mkdir -p data/outer/inner
    serve data/outer/inner/socket
    chmod 777 data/outer/inner/socket
    workload 'netcheck call unix:socket; echo ready; until [ -e go ]; do sleep 0.1; done; netcheck call unix:socket' \
        '.process.user = {uid: 1000, gid: 1000} | .process.cwd = "/data/outer/inner"'
    launch "$ID"
    eventually has_printed ready
    chmod 700 data/outer
    touch data/outer/inner/go
    eventually has_status stopped
    same "$(<"$ID.out")" "from 1000:1000" ready "netcheck: connect: permission denied"
}

@test "the broker starts when it is needed, is confined, and is replaced if it dies" {
    only_in_vm
    serve data/agent
    workload 'netcheck serve unix:/tmp/own & sleep 600'
    launch "$ID"
    eventually has_printed ready
    run -1 pgrep --exact runcell-broker
    for _ in 1 2; do
        runcell exec "$ID" netcheck call unix:/data/agent
        broker=$(pgrep --exact runcell-broker)
        same "$(awk '/^(CapPrm|NoNewPrivs|Seccomp):/ { print $2 }' "/proc/$broker/status")" 00000000000000c2 1 2
        [[ $(readlink "/proc/$broker/ns/net") != "$(readlink /proc/self/ns/net)" && ! -e /proc/$broker/root/etc ]]
        kill -KILL "$broker"
        is_dead() { [[ $(ps -o stat= "$broker") == Z* ]]; }
        eventually is_dead
    done
    runcell delete --force "$ID"
    nothing_is_left
}

@test "a VM's connections are bounded, and leave room for commands" {
    only_in_vm
    serve agent
    bind_socket agent /agent
    workload 'netcheck hold unix:/agent 300'
    with_few_descriptors 256
    launch "$ID"
    eventually has_printed held
    read -r _ held <"$ID.out"
    ((held >= 100 && held < 256))
    runcell ps "$ID"
}
