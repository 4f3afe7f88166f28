# shellcheck shell=bash
# Sets up the engine that $ENGINE names as the manual says, from contrib/engines, and gives it a busybox image.
# Whatever else is set here is what a machine within a machine needs. The daemons end with the sandbox.

TOP=$(realpath "${BASH_SOURCE[0]%/*}/../..")
CONTRIB=$TOP/contrib/engines
# shellcheck source=../assertions.bash
source "$TOP/bats/assertions.bash"
# shellcheck source=daemons.bash
source "$TOP/bats/engines/daemons.bash"
# shellcheck source=cluster.bash
source "$TOP/bats/engines/cluster.bash"

install_runcell() {
    local way='{}'
    case $WAY in
    host) way='{executor: "host"}' ;;
    software) way='{accel: "software"}' ;;
    esac
    mkdir "$FIXTURES/firmware"
    cp "$TOP"/build/{runcell,test/netcheck} "$FIXTURES/"
    cp "$TOP"/build/firmware/{vmlinux,initrd} "$FIXTURES/firmware/"
    ln -sf "$FIXTURES/runcell" /usr/local/bin/runcell
    jq ". + $way + {guestTimeoutSeconds: 300}" "$CONTRIB/runcell.json" >/etc/runcell/config.json
}

make_image() {
    mkdir -p root/{bin,etc,tmp}
    chmod 1777 root/tmp
    cp "$(command -v busybox)" netcheck root/bin/
    chroot root /bin/busybox --install -s /bin
    tar -C root -cf layer.tar .
    jq --null-input --arg layer "sha256:$(sha256sum <layer.tar | cut -c-64)" --arg processor "$(dpkg --print-architecture)" \
        '{architecture: $processor, os: "linux", config: {Env: ["PATH=/bin"], Cmd: ["sleep", "9999"]}, history: [{}],
          rootfs: {type: "layers", diff_ids: [$layer]}}' >image.json
    jq --null-input '[{Config: "image.json", RepoTags: [env.IMAGE], Layers: ["layer.tar"]}]' >manifest.json
    tar -cf image.tar manifest.json image.json layer.tar
}

# The world outside the containers is an address of the machine's, with a name and a DNS server.
make_outside() {
    ip address add "$OUTSIDE/32" dev lo
    echo "nameserver $OUTSIDE" >resolv.conf
    mv resolv.conf /etc/
    daemon dnsmasq --no-daemon --conf-file=/dev/null --no-resolv --no-hosts --bind-interfaces \
        --listen-address="$OUTSIDE" --local=/test/ --host-record="outside.test,$OUTSIDE"
    daemon ./netcheck serve "tcp:$OUTSIDE:7"
}

set_up_ctr() {
    cp "$CONTRIB/containerd.toml" /etc/containerd/config.toml
    daemon containerd
    eventually ctr image import image.tar
}

set_up_docker() {
    # A build can only use the default runtime.
    jq '. + {"live-restore": true, experimental: true, "default-runtime": "runcell", "exec-opts": ["native.cgroupdriver=\(env.DRIVER)"]}' \
        "$CONTRIB/docker.json" >/etc/docker/daemon.json
    daemon containerd
    eventually ctr version
    start_docker
    docker load --input image.tar
}

# The tests stay root, and find this podman first.
give_podman_to_a_user() {
    useradd --uid 54321 --home-dir "$FIXTURES/home" --create-home tester
    chmod -R a+rX "$FIXTURES" "$BATS_RUN_TMPDIR"
    systemctl start user@54321.service
    # pasta copies an interface that has a default route.
    ip -batch - <<<'link add uplink type dummy
        address add 198.51.100.2/24 dev uplink
        link set uplink up
        route add default via 198.51.100.1'
    install -D /dev/stdin "$FIXTURES/as-user/podman" <<<'#!/bin/sh
        exec systemd-run --quiet --scope --slice user-54321.slice setpriv --reuid tester --regid tester --init-groups \
            --reset-env env XDG_RUNTIME_DIR=/run/user/54321 podman "$@"'
    PATH=$FIXTURES/as-user:$PATH
}

set_up_podman() {
    export PODMAN_IGNORE_CGROUPSV1_WARNING=1
    cp "$CONTRIB/podman.conf" /etc/containers/containers.conf.d/runcell.conf
    printf '%s\n' '[containers]' 'default_ulimits = ["nofile=1024:4096", "nproc=4096:4096"]' 'log_driver = "k8s-file"' \
        '[engine]' 'runtime = "runcell"' "cgroup_manager = '$DRIVER'" 'events_logger = "file"' \
        '[network]' 'network_backend = "netavark"' >/etc/containers/containers.conf
    [[ -z ${ROOTLESS:-} ]] || give_podman_to_a_user
    podman load --input image.tar
}

setup_suite() {
    FIXTURES=$(mktemp -d)
    # Each client should be the one that came with its daemon.
    export FIXTURES HOME=$FIXTURES PATH=${KUBERNETES:+$KUBERNETES:}/usr/sbin:/usr/bin:$PATH
    export IMAGE=localhost/busybox:1 OUTSIDE=192.0.2.1 DRIVER=cgroupfs
    [[ -z ${SYSTEMD:-} ]] || DRIVER=systemd
    cd "$FIXTURES" || return
    install_runcell
    make_image
    make_outside
    "set_up_$ENGINE"
}
