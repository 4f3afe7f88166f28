#!/usr/bin/env bats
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

@test "a VM reaches no socket beyond its user's rights, and none that is not itself bound" {
    only_in_vm
    needs_root
    serve private
    serve data/unbound
    chmod 700 private
    chmod 777 data/unbound
    bind_socket private /private
    workload 'sleep 600' '.process.user = {uid: 1000, gid: 1000}'
    launch "$ID"
    # Root passes the guest's own check of the mode, so this one is the host's.
    run -1 runcell exec --user 0 "$ID" netcheck call unix:/private
    [[ $output == *"closed without a word" || $output == *"reset by peer" ]]
    run -1 runcell exec "$ID" netcheck call unix:/data/unbound
    contains "$output" "connection refused"
}

@test "a VM's connections are bounded, and leave room for exec" {
    only_in_vm
    serve agent
    bind_socket agent /agent
    workload 'netcheck hold unix:/agent 200'
    (ulimit -n 256 && launch "$ID")
    eventually has_printed held
    read -r _ held <"$ID.out"
    ((held >= 50 && held <= 256 / 4))
    same "$(runcell exec "$ID" echo answered)" answered
}

@test "a VM refuses a datagram socket by name" {
    only_in_vm
    serve log unixgram
    bind_socket log /dev/log
    run -1 runcell run "$ID"
    contains "$output" "$BUNDLE/log is a datagram socket"
    nothing_is_left
}
