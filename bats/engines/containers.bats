#!/usr/bin/env bats
# shellcheck disable=SC2016 # Scripts are for the container's shell.
#
# Under Docker and under Podman.
load helpers

# Under any runtime, Debian 12's conmon leaves its note in the current folder, where its Podman does not look.
has_noted_oom() { [[ -e oom ]] || prints true inspect .State.OOMKilled; }

# bats test_tags=lab,hosts
@test "run passes on three streams and a status, and --rm leaves nothing" {
    run -7 --separate-stderr engine_run --rm -i "$IMAGE" sh -c 'uname -r; cat; echo trouble >&2; exit 7' <<<typed
    is_expected_kernel "${lines[0]}"
    same "${lines[1]}" typed
    # shellcheck disable=SC2154 # run sets it.
    same "$stderr" trouble
    eventually prints "" engine ps --all --quiet
}

@test "run -t and exec -t give a terminal of the caller's size" {
    same "$(on_terminal "$ENGINE run --runtime runcell --rm -it $IMAGE sh -c '$AWAIT_SIZE'")" /dev/pts/0
    rm keys
    engine_run --detach --name "$NAME" "$IMAGE"
    same "$(on_terminal "$ENGINE exec -it $NAME sh -c '$AWAIT_SIZE'")" /dev/pts/0
}

@test "volumes, --user, --init and --read-only hold" {
    mkdir -m 777 folder
    echo single >file
    run -0 engine_run --rm --user 1234:5678 --init --read-only -v "$PWD/folder:/folder" -v "$PWD/file:/file:ro" "$IMAGE" \
        sh -c 'id -u; cat /file; echo written >/folder/new; grep -c init /proc/1/comm
               touch /new /file 2>&1 | grep -c Read-only'
    same "$output" 1234 single 1 2
    same "$(stat -c %u:%g folder/new) $(<folder/new)" "1234:5678 written"
}

@test "a command that cannot run gives 126, a missing one 127, and another failure what it would under runc" {
    run -126 engine_run --rm "$IMAGE" /etc/hostname
    run -127 engine_run --rm "$IMAGE" missing
    contains "$output" "executable file not found"
    [[ $ENGINE == docker ]] && other=125 || other=126
    run "-$other" engine_run --rm --sysctl net.ipv4.ip_forward=junk "$IMAGE" true
    contains "$output" net.ipv4.ip_forward
}

@test "what a VM cannot share is refused by name" {
    only_in_vm
    run ! engine_run --rm --pid host "$IMAGE" true
    contains "$output" "pid namespace"
}

# bats test_tags=hosts
@test "--privileged gives all power in the guest, and no device of the host's" {
    only_in_vm
    device=$(find /dev -maxdepth 1 '(' -type b ! -name 'loop*' -o -name mem -o -name tty0 ')' | head -1)
    run -0 engine_run --rm --privileged "$IMAGE" sh -c 'mount -t tmpfs tmpfs /tmp && sysctl -qw vm.swappiness=7 &&
        ls /dev/kmsg && ! ls $0 2>/dev/null && cat /sys/block/*/dev 2>/dev/null | wc -l' "$device"
    same "$output" /dev/kmsg 0
    run ! engine_run --rm --device "$device" "$IMAGE" true
    # An ordinary user's engine binds a device, where root's lists it.
    if [[ -n ${ROOTLESS:-} ]]; then
        contains "$output" "$device is a device, which cannot cross into a VM"
    else
        contains "$output" "$device is a device of the host's, which a VM does not have"
    fi
    if [[ $ENGINE == docker ]]; then # Podman ignores --device here.
        run ! engine_run --rm --privileged --device "$device:/dev/disk0" "$IMAGE" true
        contains "$output" "/dev/disk0 is a device of the host's"
    fi
}

# bats test_tags=lab
# bats test_tags=hosts
@test "--device gives the guest's own /dev/fuse and /dev/net/tun" {
    run -0 engine_run --rm --device /dev/fuse --device /dev/net/tun --cap-add NET_ADMIN "$IMAGE" \
        sh -c 'stat -c %t:%T /dev/fuse && : <>/dev/fuse && tunctl -t tap7 >/dev/null && ls -d /sys/class/net/tap7'
    same "$output" a:e5 /sys/class/net/tap7
}

# bats test_tags=hosts
@test "a detached container logs, takes execs and signals, pauses, stops and restarts" {
    engine_run --detach --name "$NAME" "$IMAGE" sh -c 'trap "echo hung up" HUP; trap "exit 3" TERM
        echo >>/starts; echo "start $(wc -l </starts)"; while :; do sleep 1; done'
    eventually has_logged "start 1"
    run -4 engine exec -i --user 12 --env WORD=said "$NAME" sh -c 'cat; id -u; echo $WORD; exit 4' <<<typed
    same "$output" typed 12 said
    engine kill --signal HUP "$NAME"
    eventually has_logged "hung up"

    engine pause "$NAME"
    same "$(inspect .State.Status)" paused
    engine unpause "$NAME"
    engine restart --time 100 "$NAME"
    eventually has_logged "start 2"
    engine stop --time 100 "$NAME"
    same "$(inspect .State.ExitCode)" 3

    engine start "$NAME"
    engine kill "$NAME"
    same "$(engine wait "$NAME")" 137
}

@test "a health check follows the container" {
    is_healthy() {
        [[ $ENGINE == docker ]] || podman healthcheck run "$NAME" || true # Otherwise systemd would.
        [[ $(inspect .State.Health.Status) == "$1" ]]
    }
    engine_run --detach --name "$NAME" --health-cmd 'test -e /well' --health-interval 1s --health-retries 1 "$IMAGE"
    eventually is_healthy unhealthy
    engine exec "$NAME" touch /well
    eventually is_healthy healthy
}

# bats test_tags=hosts
@test "top shows the container's processes, and none of the machine's" {
    engine_run --detach --name "$NAME" "$IMAGE" sleep 4321
    engine exec --detach --user 1234 "$NAME" sleep 4322
    run -0 engine top "$NAME"
    same "$(tail -n +2 <<<"$output" | grep -oE '(sleep|runcell|qemu).*' | xargs)" "sleep 4321 sleep 4322"
    [[ $ENGINE != docker ]] || grep -q '^1234 .*sleep 4322' <<<"$output"
}

@test "cp reaches a running container, both ways" {
    engine_run --detach --name "$NAME" "$IMAGE" sh -c 'echo outward >/made; echo ready; exec sleep 600'
    eventually has_logged ready
    engine cp "$NAME:/made" made
    same "$(<made)" outward
    echo inward >given
    engine cp given "$NAME:/given"
    eventually prints inward engine exec "$NAME" cat /given
    [[ ! -e /given ]]
}

# bats test_tags=lab,hosts
@test "--memory and --cpus hold, and update and stats reach them" {
    fill=(dd if=/dev/zero of=/dev/null bs=48M count=1)
    engine_run --detach --name "$NAME" --memory 60m --memory-swap 60m --cpus 1 "$IMAGE"
    engine exec "$NAME" "${fill[@]}"
    engine update --memory 32m --memory-swap 32m --cpus 0.9 "$NAME"
    run -137 engine exec "$NAME" "${fill[@]}"
    same "$(engine exec "$NAME" sh -c 'cd /sys/fs/cgroup; cat cpu.max 2>/dev/null || cat cpu/cpu.cfs_quota_us' | cut -d' ' -f1)" 90000
    run -0 engine stats --no-stream --format '{{.MemUsage}}' "$NAME"
    [[ $output =~ ^[1-9][0-9.]*[kKM]i?B ]]
}

# bats test_tags=lab,hosts
@test "the engine can tell that a container ran out of memory" {
    run -137 engine_run --name "$NAME" --memory 32m --memory-swap 32m "$IMAGE" dd if=/dev/zero of=/dev/null bs=64M count=1
    eventually has_noted_oom
}

@test "the engine can tell that a VM with no limit ran out of memory" {
    only_in_vm
    cp /etc/runcell/config.json usual.json
    jq '.memoryMiB = 128' usual.json >/etc/runcell/config.json
    run engine_run --name "$NAME" "$IMAGE" dd if=/dev/zero of=/dev/null bs=200M count=1
    cp usual.json /etc/runcell/config.json
    same "$status" 137
    eventually has_noted_oom
}

@test "a build's RUN step runs on it" {
    printf '%s\n' "FROM $IMAGE" 'RUN uname -r >/built && netcheck call tcp:192.0.2.1:7' >Dockerfile
    DOCKER_BUILDKIT=0 engine build --tag "localhost/$NAME" .
    is_expected_kernel "$(engine_run --rm "localhost/$NAME" cat /built)"
}

@test "try takes an image from the engine, and sees when its name comes to mean another" {
    command -v umoci || skip "this system has no umoci"
    mkdir project
    cd project
    try_in() { runcell --records ../records try --image "$@"; }
    engine tag "$IMAGE" moving
    run -0 try_in moving sh -c 'echo "$PATH"'
    contains "$output" $'\n/bin\n'
    engine import --change 'ENV PATH=/other:/bin' "$FIXTURES/layer.tar" moving
    run -0 try_in moving sh -c 'echo "$PATH"'
    contains "$output" $'\n/other:/bin\n'
}
