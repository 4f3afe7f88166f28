#!/usr/bin/env bats
load helpers

@test "under live-restore, a container outlives a restart of the daemon" {
    engine_run --detach --name "$NAME" -p 8082:80 "$IMAGE" netcheck serve tcp:0.0.0.0:80
    eventually has_logged ready
    pid=$(inspect .State.Pid) daemon=$(</run/docker.pid)
    kill "$daemon"
    eventually no_longer kill -0 "$daemon"
    start_docker

    same "$(inspect .State.Pid)" "$pid"
    netcheck call "tcp:$OUTSIDE:8082"
    is_expected_kernel "$(docker exec "$NAME" uname -r)"
    docker kill "$NAME"
    same "$(docker wait "$NAME")" 137
}

# bats test_tags=lab
@test "a checkpoint is made, and started from" {
    only_on kvm
    engine_run --detach --name "$NAME" --memory 48m -p 8083:80 "$IMAGE" sh -c 'echo began >>/starts; exec netcheck serve tcp:0.0.0.0:80'
    eventually has_logged ready
    docker checkpoint create "$NAME" first
    eventually prints exited inspect .State.Status
    docker start --checkpoint first "$NAME"
    netcheck call "tcp:$OUTSIDE:8083"
    same "$(docker exec "$NAME" grep -c began /starts)" 1
}

@test "the manual's example runs" {
    docker tag "$IMAGE" busybox
    systemctl() { same "$*" "reload docker"; }
    is_expected_kernel "$(eval "$(example docs/engines/docker.md "docker run")")"
}
