# shellcheck shell=bash
# Makes what every test copies. The program is copied too, to where any user can run it.

# make_bundle_fixture USER_ID: for root if that is empty.
make_bundle_fixture() {
    local bundle=$FIXTURES/bundle$1
    mkdir -p "$bundle"/{data,rootfs/{bin,etc,tmp}} "$FIXTURES/cache$1"
    chmod 1777 "$bundle/data" "$bundle/rootfs/tmp"
    cp "$(command -v busybox)" "$bundle/rootfs/bin/"
    chroot "$bundle/rootfs" /bin/busybox --install -s /bin
    "$FIXTURES/bin/runcell" spec --bundle "$FIXTURES" ${1:+--rootless}
    # shellcheck disable=SC2016 # The variable is jq's.
    gojq --argjson id "${1:-0}" '.process.terminal = false | .root.readonly = false
        | .mounts += [{destination: "/data", type: "bind", source: "data", options: ["rbind"]}]
        | (.linux | (.uidMappings, .gidMappings) | arrays | .[].hostID) = $id' "$FIXTURES/config.json" >"$bundle/config.json"
    rm "$FIXTURES/config.json"
    chown -R "${1:-0}:${1:-0}" "$bundle" "$FIXTURES/cache$1"
}

# open_up DEVICE MAJOR MINOR: as distributions have it, but only in the sandbox.
open_up() {
    mknod --mode 666 "/run/${1##*/}" c "$2" "$3"
    mount --bind "/run/${1##*/}" "$1"
}

setup_suite() {
    local build=${BASH_SOURCE[0]%/*}/../build
    FIXTURES=$(mktemp -d)
    export FIXTURES
    chmod 755 "$FIXTURES"
    mkdir -p "$FIXTURES"/{bundles,bin/firmware}
    cp -d "$build"/runcell{,-host,-proxy} "$FIXTURES/bin/"
    cp "$build"/firmware/{vmlinux,initrd} "$FIXTURES/bin/firmware/"
    find "$build/test" -maxdepth 1 -type f ! -name 'unit*' -exec cp -t "$FIXTURES/bin" {} +
    # An emulated guest on a busy machine can take far longer to boot than the default allows.
    echo '{"guestTimeoutSeconds": 300}' >"$FIXTURES/settings.json"
    make_bundle_fixture "${ROOTLESS:+54321}"
    [[ -z ${ROOTLESS:-} || -z ${RUNCELL_IN_LAB:-} ]] || chmod 666 /dev/kvm
    [[ -z ${ROOTLESS:-} ]] || open_up /dev/fuse 10 229
    [[ -z ${ROOTLESS:-} ]] || open_up /dev/net/tun 10 200
}
