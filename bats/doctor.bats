#!/usr/bin/env bats
load helpers

verdicts() { jq --raw-output '.findings[] | select(.subject | IN($ARGS.positional[])) | .verdict' --args "$@" <<<"$output" | xargs; }

# bats test_tags=hosts
@test "doctor runs, pauses and wires a container, and leaves nothing" {
    TMPDIR=$BUNDLE/data run -0 --separate-stderr runcell doctor --json
    same "$(jq .usable <<<"$output") $(verdicts container)" "true ok"
    [[ -n $USER_ID ]] || same "$(verdicts pause)" ok
    [[ $WAY == host ]] || same "$(verdicts network firewall)" "ok ok"
    same "$(ls -A data)" ""
    nothing_is_left
}

@test "doctor fails a host that cannot wire a namespace, and says why" {
    only_on software
    needs_root
    run -1 unshare --mount sh -c 'mount -t tmpfs none /dev/net && exec "$@"' - "${RUNCELL[@]}" doctor
    [[ $output =~ FAIL\ +network\ +[^$'\n']*CONFIG_TUN ]]
}

@test "doctor names an engine whose configuration would not find runcell" {
    only_on host
    needs_root
    mkdir -p etc/{docker,containerd} work
    echo '{"runtimes": {"runcell": {"path": "/gone/runcell"}}}' >etc/docker/daemon.json
    sed "s/^version = 2/version = 3/; s|/usr/local/bin/runcell|$PROGRAM|" "$BATS_TEST_DIRNAME/../contrib/engines/containerd.toml" >etc/containerd/config.toml
    PATH+=:/usr/sbin run -0 unshare --mount sh -c 'mount -t overlay -o lowerdir=/etc,upperdir=etc,workdir=work none /etc && exec "$@"' - "${RUNCELL[@]}" doctor
    contains "$output" "names /gone/runcell, which is not there"
    contains "$output" "merge contrib/engines/containerd-v3.toml"
}
