#!/usr/bin/env bats
# The guest's kernel has what software expects of a distribution's. The programs are the host's own.
# shellcheck disable=SC2016 # The scripts are for the container's shell.

load helpers

setup() {
    only_in_vm
    make_bundle
    mkdir -p system/{etc/alternatives,usr,root,run,tmp,var/lib}
    cp -P /bin /sbin /lib system/
    [[ ! -e /lib64 ]] || cp -P /lib64 system/
    cp /etc/{passwd,group,os-release} system/etc/
    edit_config '.root.path = "system" | .process.env = ["PATH=/usr/sbin:/usr/bin"] | del(.process.rlimits) |
        .mounts += [("/usr", "/etc/alternatives") | {source: ., destination: ., options: ["rbind", "ro"]}]'
}

# What an engine makes of --privileged.
make_privileged() {
    edit_config --argjson all "$(runcell features | jq .linux.capabilities)" '
        .process.capabilities = {bounding: $all, permitted: $all, effective: $all} | .process.noNewPrivileges = false |
        .linux.resources.devices = [{allow: true, access: "rwm"}] | del(.linux.maskedPaths, .linux.readonlyPaths) |
        .linux.devices = [{path: "/dev/null", type: "c", major: 1, minor: 3}] |
        .linux.namespaces |= map(select(.type != "cgroup")) + [{type: "cgroup"}] |
        (.mounts[] | select(.destination | startswith("/sys"))).options -= ["ro"]'
}

@test "a program can confine itself with Landlock" {
    cp "$FIXTURES/bin/landlocked" data/
    workload '/data/landlocked /data/file'
    same "$(runcell run "$ID")" confined
}

@test "it works round the errata of every model of core that the host has" {
    only_on kvm
    [[ $HOSTTYPE == aarch64 ]] || skip "only arm64 has errata that a guest must know by the model"
    workload 'dmesg | grep -c "detected: NVIDIA Carmel"; true' "$(with_capabilities SYSLOG)"
    same "$(runcell run "$ID")" 0

    mkdir -p cpus/cpu{0,1}/regs/identification
    cp /sys/devices/system/cpu/online cpus/
    cp /sys/devices/system/cpu/cpu0/regs/identification/midr_el1 cpus/cpu0/regs/identification/
    echo 0x000000004e0f0040 >cpus/cpu1/regs/identification/midr_el1
    run -0 unshare --mount sh -c 'mount --bind cpus /sys/devices/system/cpu && exec "$@"' sh "${RUNCELL[@]}" --boot cold run "$ID"
    same "$output" 1
}

@test "machine-wide limits are no lower than the host's" {
    local names=(vm/max_map_count fs/inotify/max_user_{instances,watches} fs/{aio-max-nr,nr_open} kernel/pid_max) name value
    workload "cd /proc/sys; grep . ${names[*]}"
    run -0 runcell run "$ID"
    same "${#lines[@]}" "${#names[@]}"
    while IFS=: read -r name value; do ((value >= $(<"/proc/sys/$name"))); done <<<"$output"
}

@test "both kinds of iptables take the rules of proxies and meshes, and a rule holds" {
    cat >data/rules <<<'*nat
-A OUTPUT -p tcp --dport 80 -m statistic --mode random --probability 0.5 -m comment --comment c -j DNAT --to 127.0.0.2
COMMIT
*mangle
-A OUTPUT -j CONNMARK --restore-mark
-A OUTPUT -p tcp --tcp-flags SYN,RST SYN -j TCPMSS --clamp-mss-to-pmtu
-A PREROUTING -p tcp --dport 81 -j TPROXY --on-port 15001
COMMIT
*raw
-A OUTPUT -p udp -j CT --zone 1
COMMIT
*filter
-A INPUT -m state --state ESTABLISHED -m limit --limit 1/s -j LOG
-A INPUT -p tcp --dport 9 -j REJECT --reject-with icmp-host-prohibited
COMMIT'
    workload 'set -e; for kind in nft legacy; do iptables-$kind-restore </data/rules; done
        bash -c ": </dev/tcp/127.0.0.1/9" 2>&1 | grep -om1 "No route to host"' "$(with_capabilities NET_ADMIN NET_RAW)"
    same "$(runcell run "$ID")" "No route to host"
}

@test "virtual interfaces and traffic control are there, and no interface is unless asked for" {
    workload 'set -e; ls /sys/class/net; ip link add base type dummy
        printf "link add %s\n" "link base name one type macvlan" "two type vxlan id 1 dstport 4789" "three type wireguard" | ip -batch -
        tc qdisc add dev base root netem delay 1ms' "$(with_capabilities NET_ADMIN)"
    run -0 runcell run "$ID"
    same "$output" lo
}

@test "a disk image can be made and mounted, and pressure and I/O are counted" {
    make_privileged
    truncate --size 8M data/image
    mkfs.ext4 -q data/image
    workload 'set -e; mknod /dev/loop0 b 7 0; mount -o loop=/dev/loop0 /data/image /tmp; echo kept >/tmp/file; umount /tmp
        cut -d" " -f1 /proc/pressure/io; grep -c write_bytes /proc/self/io'
    same "$(runcell run "$ID")" some full 2
    same "$(debugfs -R 'cat file' data/image 2>/dev/null)" kept
}

@test "overlayfs keeps its layers on a volume" {
    mkdir -p data/{lower/folder,upper,work,merged}
    touch data/lower/{gone,kept,folder/old}
    make_privileged
    workload 'set -e; cd /data; up() { mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work overlay merged; }
        up; rm -r merged/gone merged/folder; mkdir merged/folder; touch merged/folder/new; umount merged; up; find merged | sort'
    same "$(runcell run "$ID")" merged merged/{folder,folder/new,kept}
}

@test "Docker runs inside, with overlay2 on a volume, a bridge network and a build" {
    only_on software
    make_privileged
    mkdir data/{docker,image}
    tar -C rootfs -cf data/image/root.tar bin
    printf '%s\n' 'FROM scratch' 'ADD root.tar /' 'RUN mkdir /site && echo built >/site/index.html' >data/image/Dockerfile
    workload 'set -e; export DOCKER_BUILDKIT=0
        mkdir /sys/fs/cgroup/init; echo $$ >/sys/fs/cgroup/init/cgroup.procs; echo +cpu +memory +pids >/sys/fs/cgroup/cgroup.subtree_control
        touch /etc/resolv.conf /etc/hosts; dockerd --data-root /data/docker >/data/log 2>&1 &
        until docker info --format "{{.Driver}}" 2>/dev/null | grep .; do kill -0 $!; sleep 1; done
        docker build --quiet --tag site /data/image >/dev/null 2>>/data/log
        docker run --detach --name server site httpd -f -h /site >/dev/null
        docker run --rm site sh -c "until wget -qO- 172.17.0.2 2>/dev/null; do sleep 1; done"'
    run runcell run "$ID"
    same "$output" overlay2 built || { tail data/log && false; }
}

@test "systemd comes up as pid 1, with no privileges but a writable cgroup, and stops when it is asked" {
    only_on software
    echo 0123456789abcdef0123456789abcdef >system/etc/machine-id
    edit_config "$(with_capabilities CHOWN DAC_OVERRIDE FOWNER SETGID SETPCAP SETUID SYS_CHROOT)"' |
        .process.args = ["/lib/systemd/systemd"] | .process.env += ["container=oci"] |
        .linux.namespaces |= map(select(.type != "cgroup")) + [{type: "cgroup"}] |
        (.mounts[] | select(.destination == "/sys/fs/cgroup")).options -= ["ro"] |
        .mounts += [("/run", "/run/lock", "/tmp") | {destination: ., type: "tmpfs", source: "tmpfs"}]'
    launch "$ID"
    has_started() { [[ $(runcell exec "$ID" systemctl is-system-running 2>&1) =~ ^(running|degraded)$ ]]; }
    eventually has_started
    same "$(runcell exec "$ID" sh -c 'systemctl is-system-running; systemctl --failed --no-legend')" running
    runcell kill "$ID" 37
    eventually has_status stopped
}
