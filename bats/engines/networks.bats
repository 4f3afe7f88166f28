#!/usr/bin/env bats
# shellcheck disable=SC2016 # Scripts are for the container's shell.
#
# Under Docker and under Podman.
load helpers

address_on() { inspect "(index .NetworkSettings.Networks \"$1\").IPAddress" "${2:-$NAME}"; }

# bats test_tags=lab,hosts
@test "published TCP and UDP ports answer" {
    engine_run --detach --name "$NAME" -p 8080:80 -p 8053:53/udp "$IMAGE" \
        sh -c 'netcheck serve udp:0.0.0.0:53 & exec netcheck serve tcp:0.0.0.0:80'
    both_listen() { [[ $(engine logs "$NAME" | grep -c ready) == 2 ]]; }
    eventually both_listen
    netcheck call "tcp:$OUTSIDE:8080" 1000000
    netcheck call "udp:$OUTSIDE:8053"
    netcheck call tcp:127.0.0.1:8080
}

# bats test_tags=lab,hosts
@test "on a user-defined network, containers find each other and the outside by name" {
    engine network create "$NAME"
    engine_run --detach --name server --network "$NAME" "$IMAGE" netcheck serve tcp:0.0.0.0:80
    eventually has_logged ready server
    run -0 engine_run --name "$NAME" --network "$NAME" "$IMAGE" \
        sh -c 'echo near | nc server 80 | tail -1; echo far | nc outside.test 7 | tail -1'
    same "$output" near far
}

@test "network connect gives a running container an interface, and disconnect takes it away" {
    engine network create "$NAME-a"
    engine network create "$NAME-b"
    engine_run --detach --name "$NAME" --network "$NAME-a" "$IMAGE" netcheck serve tcp:0.0.0.0:80
    eventually has_logged ready
    engine network connect "$NAME-b" "$NAME"
    eventually netcheck call "tcp:$(address_on "$NAME-b"):80"
    engine network disconnect "$NAME-b" "$NAME"
    eventually prints "eth0 lo" engine exec "$NAME" sh -c 'echo $(ls /sys/class/net)'
    netcheck call "tcp:$(address_on "$NAME-a"):80"
}

@test "--network host reaches out and listens, and changes nothing on the machine" {
    # Less what follows the carriers of the engine's bridges, which earlier tests may have just left.
    describe() { ip -brief link | cut -d" " -f1 && ip -4 route show table all | sed 's/ *linkdown//; s/ $//' && nft --stateless list ruleset; }
    before=$(describe)
    engine_run --detach --name "$NAME" --network host "$IMAGE" netcheck serve tcp:0.0.0.0:8081
    eventually netcheck call tcp:127.0.0.1:8081
    same "$(engine exec "$NAME" sh -c 'echo far | nc outside.test 7 | tail -1')" far
    same "$(describe)" "$before"
}

@test "--network none has a loopback alone" {
    same "$(engine_run --rm --network none "$IMAGE" ls /sys/class/net)" lo
}

# bats test_tags=lab
@test "--network container: shares a loopback, and so a kernel" {
    engine_run --detach --name "$NAME" "$IMAGE" netcheck serve tcp:127.0.0.1:80
    eventually has_logged ready
    run -0 engine_run --rm --network "container:$NAME" "$IMAGE" \
        sh -c 'netcheck call tcp:127.0.0.1:80; cat /proc/sys/kernel/random/boot_id'
    same "$output" "from 127.0.0.1" "$(engine exec "$NAME" cat /proc/sys/kernel/random/boot_id)"
}
