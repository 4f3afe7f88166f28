#!/usr/bin/env bats
# shellcheck disable=SC2016 # Scripts are for the hook's shell.
load helpers
load refusal

# hook KIND SCRIPT [JSON]: adds a hook, with any further fields.
hook() {
    edit_config --arg kind "$1" --arg script "$2" --argjson more "${3:-null}" \
        '.hooks[$kind] += [{path: "/bin/sh", args: ["sh", "-c", $script]} + $more]'
}

@test "the six hooks run in order, each in its command and its namespaces, with the state" {
    local kind
    for kind in prestart createRuntime createContainer poststart poststop; do
        hook "$kind" "cat >$BUNDLE/data/$kind; readlink /proc/self/ns/mnt >$BUNDLE/$kind.ns; echo $kind >>$BUNDLE/data/order"
    done
    hook startContainer 'cat >/data/startContainer; echo startContainer "$(hostname)" >>/data/order'
    workload 'exec sleep 600' '.annotations = {key: "value"}'

    create "$ID"
    local pid
    pid=$(state_of pid)
    same "$(<data/order)" prestart createRuntime createContainer
    same "$(cat prestart.ns createRuntime.ns | uniq)" "$(readlink /proc/self/ns/mnt)"
    same "$(<createContainer.ns)" "$(readlink "/proc/$pid/ns/mnt")"
    runcell start "$ID"
    same "$(tail -n+4 data/order)" "startContainer runcell" poststart
    runcell delete --force "$ID"
    same "$(tail -n+6 data/order)" poststop

    local states=(data/{prestart,createRuntime,createContainer,startContainer,poststart,poststop})
    same "$(jq --raw-output '"\(.id) \(.bundle) \(.annotations.key)"' "${states[@]}" | uniq)" "$ID $BUNDLE value"
    same "$(jq --raw-output .status "${states[@]}")" creating creating creating created running stopped
    same "$(jq .pid data/{prestart,createRuntime,poststart} | uniq)" "$pid"
}

@test "a hook gets its own args[0] and environment, and what it mounts in the root reaches the workload" {
    mkdir gift rootfs/one rootfs/two
    echo given >gift/file
    edit_config --arg busybox "$(command -v busybox)" --arg copy "$BUNDLE/environment" \
        '.hooks.prestart = [{path: $busybox, args: ["cp", "/proc/self/environ", $copy], env: ["ONLY=this"]}]'
    hook createRuntime "nsenter --mount --target \$(jq .pid) mount --bind $BUNDLE/gift $BUNDLE/rootfs/one"
    hook createContainer "mount --bind $BUNDLE/gift two"
    hook startContainer 'echo "$TERM" >/tmp/term'
    workload 'cat /one/file /two/file /tmp/term'
    run -0 runcell run "$ID"
    same "$output" given given xterm
    same "$(tr '\0' '|' <environment)" "ONLY=this|"
    nothing_is_left
}

@test "a hook that fails before the workload stops it from running, says why, and poststop still runs" {
    hook poststop "echo cleaned >>$BUNDLE/cleaned"
    local kind
    for kind in prestart createRuntime createContainer startContainer; do
        refuses ".hooks.$kind = [{path: \"/bin/true\"}, {path: \"/bin/sh\", args: [\"sh\", \"-c\", \"echo no luck; exit 9\"]}]" \
            "error running $kind hook #1: /bin/sh ended with exit status 9: no luck"
    done
    same "$(<cleaned)" cleaned cleaned cleaned cleaned
    nothing_is_left
}

@test "a hook that is missing, or outlasts its timeout, fails the container" {
    refuses '.hooks.prestart = [{path: "/no/such/hook"}]' "exec /no/such/hook: no such file or directory"
    refuses '.hooks.prestart = [{path: "/bin/sleep", args: ["sleep", "600"], timeout: 1}]' "ran past its timeout"
    nothing_is_left
}

@test "a failed poststart hook stops the container, and a failed poststop hook is only a warning" {
    hook poststart 'exit 1'
    hook poststop 'exit 2'
    hook poststop "touch $BUNDLE/later"
    workload 'exec sleep 600'
    create "$ID"
    run -1 runcell start "$ID"
    contains "$output" "error running poststart hook #0"
    has_status stopped
    run -0 runcell delete "$ID"
    contains "$output" "warning: error running poststop hook #0"
    [ -e later ]
    nothing_is_left
}
