#!/usr/bin/env bats
# shellcheck disable=SC2016 # The variables are jq's.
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

# bats test_tags=hosts
@test "Compose runs services that find each other by name, in the order of their health" {
    docker compose version || skip "this Docker has no Compose"
    jq --null-input '{runtime: "runcell", image: env.IMAGE, stop_grace_period: "0s"} as $common | {services: {
        server: ($common + {command: "netcheck serve tcp:0.0.0.0:80",
            healthcheck: {test: "netcheck call tcp:127.0.0.1:80", interval: "1s", timeout: "100s", retries: 100}}),
        client: ($common + {command: "sh -c \"uname -r; echo hello | nc server 80\"",
            depends_on: {server: {condition: "service_healthy"}}})}}' >compose.yaml
    run -0 --separate-stderr docker compose run --rm --no-TTY client
    is_expected_kernel "${lines[0]}"
    same "${lines[2]}" hello
    docker compose down
}

@test "the manual's example runs" {
    docker tag "$IMAGE" busybox
    systemctl() { same "$*" "reload docker"; }
    is_expected_kernel "$(eval "$(example docs/engines/docker.md "docker run")")"
}
