#!/usr/bin/env bats
# shellcheck disable=SC2016 # Scripts are for the container's shell.
load helpers

@test "top with options for ps shows the workload itself" {
    [[ $(podman --version) == *" 4."* ]] || skip "Podman 5 runs the host's ps, and never asks the runtime"
    engine_run --detach --name "$NAME" "$IMAGE" sleep 4321
    contains "$(podman top "$NAME" -ef)" "sleep 4321"
}

# bats test_tags=hosts
@test "a pod's containers share a kernel, a loopback, memory and volumes, and stop together" {
    podman pod create --name pod -p 8083:80
    engine_run --detach --pod pod --name "$NAME" -v shared:/shared "$IMAGE" sh -c 'trap "exit 3" TERM
        cat /proc/sys/kernel/random/boot_id >/dev/shm/boot
        netcheck serve unix:/shared/socket >/dev/null & netcheck serve tcp:0.0.0.0:80 & wait'
    eventually has_logged ready
    netcheck call "tcp:$OUTSIDE:8083"
    run -0 engine_run --rm --pod pod -v shared:/shared "$IMAGE" sh -c 'hostname; netcheck call tcp:127.0.0.1:80
        until [ -S /shared/socket ]; do sleep 0.1; done; netcheck call unix:/shared/socket
        cmp /dev/shm/boot /proc/sys/kernel/random/boot_id'
    same "$output" pod "from 127.0.0.1" "from 0:0"

    podman pod pause pod
    podman pod unpause pod
    podman pod stop --time 100 pod
    same "$(inspect .State.ExitCode)" 3
    podman pod start pod
    eventually netcheck call "tcp:$OUTSIDE:8083"
}

@test "the manual's example runs" {
    podman tag "$IMAGE" busybox
    is_expected_kernel "$(cd "$MANUAL" && example docs/engines/podman.md "podman --runtime" | bash -e)"
}
