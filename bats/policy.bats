#!/usr/bin/env bats
# The servers are in the sandbox's own network namespace, on addresses kept for documentation.
# shellcheck disable=SC2016 # Scripts are for the container's shell.
load helpers
load try

ADDRESSES=(192.0.2.10 192.0.2.20 192.0.2.30 10.1.2.3 169.254.10.1 2001:db8::10)

setup_file() {
    local address
    for address in "${ADDRESSES[@]}"; do ip address add "$address" dev lo; done
    printf '%s\n' '127.0.0.1 localhost' '192.0.2.10 good.test www.good.test pypi.org' '2001:db8::10 six.test' '192.0.2.20 bad.test ads.good.test' \
        '10.1.2.3 rebound.good.test' >"$FIXTURES/hosts"
    mount --bind "$FIXTURES/hosts" /etc/hosts
    mkdir "$FIXTURES/site"
    echo served >"$FIXTURES/site/index.html"
    head -c 4M /dev/urandom >"$FIXTURES/site/large"
    for port in 8080 8081 '[::1]:8082'; do
        busybox httpd -f -p "$port" -h "$FIXTURES/site" 3>&- &
        echo $! >>"$FIXTURES/servers"
    done
    # Nothing listens here, so a name that the hosts file lacks is asked of nobody.
    echo 'nameserver 127.0.0.9' >"$FIXTURES/resolv.conf"
    mount --bind "$FIXTURES/resolv.conf" /etc/resolv.conf
}

teardown_file() {
    local address
    xargs kill <"$FIXTURES/servers"
    umount /etc/hosts /etc/resolv.conf
    for address in "${ADDRESSES[@]}"; do ip address delete "$address" dev lo 2>/dev/null; done
}

setup() { enter_project; }

# A script that prints, for each place, whether it was reached.
probe() { echo "for place in $*; do" 'echo "$place $(wget -q -O- "http://$place" 2>&1 | grep -oE "served|bad address|refused|unreachable")"; done'; }
attempt_with_busybox() { attempt --rootfs ../rootfs "$@"; }

@test "try has no network until it is allowed one" {
    run -0 attempt_with_busybox "$(probe 192.0.2.10:8080 127.0.0.1:8080)"
    same "$output" "192.0.2.10:8080 unreachable" "127.0.0.1:8080 refused" \
        "runcell: the command tried to connect, and has no network: give it one with --allow HOST, or --allow all"
    run -1 attempt_with_busybox 'wget -q -O- http://127.0.0.1:8080'
    contains "$output" "give --allow localhost:PORT"
}

@test "allowed names are reached, on their ports, and nothing else by name or by address" {
    run -0 attempt_with_busybox --allow good.test:8080 --allow '*.good.test:8080' --allow six.test --allow 192.0.2.30 --deny ads.good.test \
        "$(probe 192.0.2.10:8080 {good,www.good,six,bad,ads.good,rebound.good}.test:8080 good.test:8081 192.0.2.{2,3}0:8080)
        nslookup bad.test 192.0.2.99 2>&1 | grep -m1 -o NXDOMAIN; wget -q -O- http://good.test:8080/large | sha256sum"
    same "$output" "192.0.2.10:8080 refused" {good,www.good,six}".test:8080 served" {bad,ads.good}".test:8080 bad address" \
        "rebound.good.test:8080 refused" "good.test:8081 refused" "192.0.2.20:8080 refused" "192.0.2.30:8080 served" \
        NXDOMAIN "$(sha256sum <"$FIXTURES/site/large")"
    same "$(recorded '.refused[] | "\(.kind) \(.destination)"' | sort)" "name "{ads.good,bad}.test \
        "tcp "{10.1.2.3:8080,192.0.2.10:808{0,1},192.0.2.20:8080}
    nothing_is_left
}

@test "the manual's example runs" {
    printf 'test:\n\tbusybox wget -q -O- http://pypi.org:8080; ! getent hosts good.test\n' >Makefile
    # shellcheck disable=SC2034 # The function `runcell` reads it.
    RUNCELL=("${KEEPING[@]}")
    run -0 eval "$(example man/runcell-try.8 "runcell try")" </dev/null
    contains "$output" served
}

@test "all leaves the host's own ranges closed, and deny wins over it, by address too" {
    run -0 attempt_with_busybox --allow all --deny bad.test \
        "$(probe {192.0.2.10,192.0.2.20,bad.test,10.1.2.3,169.254.10.1,198.19.254.2,'[fd00::2]'}:8080)"
    same "$output" "192.0.2.10:8080 served" "192.0.2.20:8080 refused" "bad.test:8080 bad address" \
        {10.1.2.3,169.254.10.1,198.19.254.2,'[fd00::2]'}":8080 refused"
}

@test "a private range, or a port of the host's loopback, opens when it is named" {
    run -0 attempt_with_busybox --allow 10.0.0.0/8 --allow fd00::/8 --allow 127.0.0.1:8081 \
        "$(probe 10.1.2.3:8080 host.internal:808{1,0} '[fd00::2]:8080')"
    same "$output" "10.1.2.3:8080 served" "host.internal:8081 served" {host.internal,'[fd00::2]'}":8080 refused"
}

@test "localhost:PORT is that port of the host's at the same address, and host.internal:PORT is it under that name" {
    run -0 attempt_with_busybox --allow localhost:8081 --allow localhost:8082 --allow host.internal:8080 \
        "$(probe {localhost,127.0.0.1,'[::1]'}:8081 127.0.0.1:8082 {localhost,host.internal}:8080)
        wget -q -O- http://localhost:8081/large | sha256sum"
    same "$output" {localhost,127.0.0.1,'[::1]'}":8081 served" "127.0.0.1:8082 served" "localhost:8080 refused" \
        "host.internal:8080 served" "$(sha256sum <"$FIXTURES/site/large")"
    run -125 keeping try --allow localhost true
    contains "$output" "give a port"
    nothing_is_left
}

@test "the configuration file's policy holds in a namespace that an engine made, where callers are still answered" {
    needs_root
    cd "$BUNDLE"
    ip netns add "$ID"
    ip link add outer up type veth peer name eth0 netns "$ID"
    ip address add 172.30.0.1/24 dev outer
    ip -netns "$ID" -batch - <<<$'address add 172.30.0.2/24 dev eth0\nlink set eth0 up\nlink set lo up\nroute add default via 172.30.0.1'
    jq '.network = {allow: ["good.test"]}' "$FIXTURES/settings.json" >policy.json
    echo 'nameserver 192.0.2.99' >rootfs/etc/resolv.conf
    echo inside >data/index.html
    workload "httpd -p 80 -h /data; $(probe {good.test,bad.test,192.0.2.20,172.30.0.1}:8080); echo done; sleep 600" \
        "(.linux.namespaces[] | select(.type == \"network\")).path = \"/run/netns/$ID\""
    keeping --config policy.json run --detach "$ID" </dev/null &>"$ID.out"
    eventually has_printed "done"
    same "$(<"$ID.out")" "good.test:8080 served" "bad.test:8080 bad address" {192.0.2.20,172.30.0.1}":8080 refused" "done"
    same "$(busybox wget -q -O- http://172.30.0.2/)" inside
    [[ $WAY != host ]] || run -255 runcell exec --cap CAP_NET_RAW "$ID" true

    runcell delete --force "$ID"
    nothing_is_left
    same "$(recorded '.refused | length') $(ip netns exec "$ID" nft list tables)" "3 "
    ip link delete outer
    ip netns delete "$ID"
}

@test "a policy that cannot be enforced, or read, stops the container from running" {
    cd "$BUNDLE"
    workload 'echo it ran' "$(with_capabilities NET_RAW)"
    echo '{"network": {"alow": []}}' >policy.json
    run -1 runcell --config policy.json run "$ID"
    contains "$output" "network.alow: unknown key"
    [[ $WAY == host ]] || return 0

    echo '{"network": {"allow": []}}' >policy.json
    run -1 runcell --config policy.json run "$ID"
    contains "$output" "cannot hold against"
    cd "$PROJECT"
    run -125 unshare --mount sh -c 'mount --bind /dev/null "$(command -v slirp4netns)" && exec "$@"' sh "${KEEPING[@]}" try --allow all echo it ran
    contains "$output" "needs slirp4netns"
    nothing_is_left
}
