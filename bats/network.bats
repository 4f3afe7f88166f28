#!/usr/bin/env bats
# shellcheck disable=SC2016 # Scripts are for the container's shell.
#
# Each test has a namespace of its own for the outside world, at 192.0.2.1 and 2001:db8::1.
load helpers

setup() {
    make_bundle
    add_program netcheck
    NETCHECK=$FIXTURES/bin/netcheck
    SERVERS=()
    ip netns add "far$ID"
    outside ip link set lo up
    use_namespace '{type: "network"}'
}

teardown() {
    remove_containers
    [[ ${#SERVERS[@]} -eq 0 ]] || kill "${SERVERS[@]}" 2>/dev/null || true
    [[ ! -e /run/netns/near$ID ]] || ip netns delete "near$ID"
    ! ip link show eth0 &>/dev/null || ip link delete eth0
    ip netns delete "far$ID"
}

use_namespace() { edit_config ".linux.namespaces |= map(select(.type != \"network\")) + [${1:-}]"; }

# A namespace that is finished before the container and outlives it, as Podman's and CRI's are.
use_finished_namespace() {
    needs_root
    ip netns add "near$ID"
    NAMESPACE=/run/netns/near$ID
    inside ip link set lo up
    plug_in
    use_namespace "{type: \"network\", path: \"$NAMESPACE\"}"
}

create_with_namespace() {
    create "$ID"
    NAMESPACE=/proc/$(state_of pid)/ns/net
}

outside() { nsenter "--net=/run/netns/far$ID" "$@"; }
inside() { nsenter "--net=$NAMESPACE" "$@"; }
within() { runcell exec "$ID" "$@"; }

plug_in() {
    inside ip link add eth0 address 02:00:00:00:00:02 mtu 1400 type veth peer name lan mtu 1400 netns "far$ID"
    outside ip -batch - <<<'address add 192.0.2.1/24 dev lan
        address add 2001:db8::1/64 dev lan nodad
        address add 203.0.113.1/32 dev lo
        link set lan up'
    inside ip -batch - <<<'link set eth0 addrgenmode none
        address add 192.0.2.2/24 dev eth0
        address add 2001:db8::2/64 dev eth0 nodad
        link set eth0 up
        route add default via 192.0.2.1'
}

# serve inside|outside PLACE...: echo servers, which say whom they hear.
serve() {
    local namespace=$NAMESPACE place
    [[ $1 == inside ]] || namespace=/run/netns/far$ID
    for place in "${@:2}"; do
        nsenter "--net=$namespace" "$NETCHECK" serve "$place" &>"$1$place.out" 3>&- &
        SERVERS+=($!)
        eventually has_printed ready "$1$place"
    done
}

has_servers() { [[ $(grep -c ready "$ID.out") -eq $1 ]]; }
listens() { [[ -n $(inside ss --no-header --listening --tcp "sport = $1") ]]; }
shows() { [[ $(within sh -c "$1") == "$2" ]]; }

describe_namespace() {
    inside ip -oneline link | cut -d: -f2
    inside ip -brief address | cut -c32-
    inside ip route
    inside ip rule
    inside nft list ruleset
}

@test "a container with only a loopback has nothing else, on either side" {
    workload 'ls /sys/class/net; echo listed; sleep 600'
    create_with_namespace
    runcell start "$ID"
    eventually has_printed listed
    same "$(<"$ID.out")" lo listed
    same "$(inside ip -oneline link | cut -d: -f2; inside nft list ruleset)" " lo"

    runcell exec --detach "$ID" netcheck serve tcp:127.0.0.1:8080 </dev/null &>server.out
    eventually listens 8080
    same "$(inside "$NETCHECK" call tcp:127.0.0.1:8080)" "from 127.0.0.1"
}

@test "the workload starts with what the namespace got after create, and reaches the outside" {
    workload 'cat /sys/class/net/eth0/address /sys/class/net/eth0/mtu
        ip route | cut -d" " -f1-5
        ip route list table 7 | cut -d" " -f1-3; ip rule | grep -c "lookup 7"
        ip neigh show nud permanent | cut -d" " -f1,5
        netcheck call tcp:203.0.113.1:7 1000000
        netcheck call tcp:2001:db8::1:7 1000000
        netcheck call udp:192.0.2.1:7 5000
        netcheck call udp:2001:db8::1:7 5000'
    create_with_namespace
    plug_in
    inside ip -batch - <<<'route add 198.51.100.0/24 via 192.0.2.9 table 7
        rule add from 192.0.2.99 table 7
        neigh add 192.0.2.9 lladdr 02:00:00:00:00:09 dev eth0'
    serve outside tcp::::7 udp::::7
    runcell start "$ID"
    runcell wait "$ID"
    same "$(<"$ID.out")" 02:00:00:00:00:02 1400 "default via 192.0.2.1 dev eth0" "192.0.2.0/24 dev eth0 scope link" \
        "198.51.100.0/24 via 192.0.2.9" 1 "192.0.2.9 02:00:00:00:00:09" \
        "from 192.0.2.2" "from [2001:db8::2]" "from 192.0.2.2" "from [2001:db8::2]"
}

@test "servers answer at the container's addresses and on its namespace's loopback, until they close" {
    use_finished_namespace
    workload 'netcheck serve tcp::::80 & netcheck serve udp::::80 & sleep 600' \
        '.linux.sysctl = {"net.ipv4.conf.eth0.arp_notify": "1"}'
    launch "$ID"
    eventually has_servers 2
    same "$(within cat /proc/sys/net/ipv4/conf/eth0/arp_notify)" 1
    for transport in tcp udp; do
        same "$(outside "$NETCHECK" call $transport:192.0.2.2:80)" "from 192.0.2.1"
        same "$(outside "$NETCHECK" call $transport:2001:db8::2:80)" "from [2001:db8::1]"
    done
    eventually listens 80
    same "$(inside "$NETCHECK" call tcp:127.0.0.1:80 1000000 3)" "from 127.0.0.1"
    same "$(inside "$NETCHECK" call tcp:::1:80)" "from [::1]"

    within killall netcheck
    eventually no_longer listens 80
}

@test "the namespace keeps its own connections, and its resolver answers in the container" {
    use_finished_namespace
    serve outside tcp::::7 udp::::7
    # As Docker does it.
    serve inside udp:127.0.0.11:5301 tcp:127.0.0.11:5302
    inside nft 'add table ip dns; add chain ip dns out { type nat hook output priority -100; }
        add rule ip dns out ip daddr 127.0.0.11 udp dport 53 dnat to 127.0.0.11:5301
        add rule ip dns out ip daddr 127.0.0.11 tcp dport 53 dnat to 127.0.0.11:5302'
    serve inside tcp:127.0.0.1:6000
    workload 'netcheck serve udp:0.0.0.0:53 & netcheck serve tcp:0.0.0.0:53 & sleep 600'
    launch "$ID"
    eventually has_servers 2

    inside ip neigh flush all
    for place in {tcp,udp}:192.0.2.1:7; do same "$(inside "$NETCHECK" call "$place" 5000)" "from 192.0.2.2"; done
    for place in {tcp,udp}:2001:db8::1:7; do same "$(inside "$NETCHECK" call "$place" 5000)" "from [2001:db8::2]"; done

    within killall netcheck
    run -0 within sh -c 'netcheck call udp:127.0.0.11:53 4000 10; netcheck call tcp:127.0.0.11:53'
    same "$output" "from 127.0.0.1" "from 127.0.0.1"
    [[ $WAY == host ]] || run -1 within netcheck call tcp:127.0.0.1:6000
}

@test "interfaces, addresses and routes follow the namespace while the container runs" {
    workload 'sleep 600'
    create_with_namespace
    runcell start "$ID"
    plug_in
    inside ip link add new type veth peer name wan netns "far$ID"
    eventually shows 'ls /sys/class/net | xargs' "eth0 lo new"

    outside ip -batch - <<<$'address add 198.51.100.1/24 dev wan\nlink set wan up'
    serve outside tcp::::7
    # The subnet's route is replaced, as CNI's ptp plug-in does it.
    inside ip -batch - <<<'link set new name eth1
        address add 198.51.100.2/24 dev eth1
        link set eth1 up
        route delete 198.51.100.0/24
        route add 198.51.100.1 dev eth1
        route replace default via 198.51.100.1'
    eventually shows 'ip route | cut -d" " -f1,3 | xargs' "default 198.51.100.1 192.0.2.0/24 eth0 198.51.100.1 eth1"
    same "$(within netcheck call tcp:203.0.113.1:7)" "from 198.51.100.2"
    same "$(within netcheck call tcp:192.0.2.1:7)" "from 192.0.2.2"

    inside ip link delete eth1
    eventually shows 'ls /sys/class/net | xargs' "eth0 lo"
    same "$(inside nft list tables | grep -c .)" "$([[ $WAY == host ]] && echo 0 || echo 1)"
    same "$(within netcheck call tcp:192.0.2.1:7)" "from 192.0.2.2"
}

@test "a namespace serves one VM at a time, and is left as it was however that ends" {
    only_in_vm
    use_finished_namespace
    serve outside tcp::::7
    before=$(describe_namespace)
    workload 'netcheck call tcp:192.0.2.1:7'
    run -0 runcell run "$ID"
    same "$output" "from 192.0.2.2"
    same "$(describe_namespace)" "$before"

    workload 'sleep 600'
    launch "$ID"
    run -1 runcell --root elsewhere run "second$ID"
    contains "$output" "another VM has this network namespace"
    same "$(within netcheck call tcp:192.0.2.1:7)" "from 192.0.2.2"

    kill -KILL "$(pgrep --exact runcell-watcher)"
    run -255 runcell wait "$ID"
    contains "$output" "the process that connected the VM's network ended"
    runcell delete "$ID"
    same "$(describe_namespace)" "$before"
    nothing_is_left
}

our_processes() { pgrep --list-name "^runcell" | cut -d' ' -f2 | grep -vx runcell-warden | sort | xargs; }

@test "a networked VM with a limit and a record has three processes, and a relay only once it listens" {
    only_in_vm
    use_finished_namespace
    serve outside tcp::::7
    workload 'sleep 600' '.linux.resources.memory.limit = 268435456'
    runcell --records records run --detach --timeout 10m "$ID" </dev/null &>"$ID.out"
    same "$(within netcheck call tcp:192.0.2.1:7)" "from 192.0.2.2"
    same "$(our_processes)" "runcell-monitor runcell-standin runcell-watcher"

    runcell exec --detach "$ID" netcheck serve tcp:127.0.0.1:8080 </dev/null &>/dev/null
    eventually listens 8080
    relay=$(pgrep --exact runcell-network)
    same "$(sed -n 's/^CapPrm:\t//p' "/proc/$relay/status")" 0000000000000400
    same "$(grep memory "/proc/$relay/cgroup" || cat "/proc/$relay/cgroup")" \
        "$(grep memory "/proc/$(state_of pid)/cgroup" || cat "/proc/$(state_of pid)/cgroup")"
    eventually test "/proc/$(pgrep --exact runcell-watcher)/ns/net" -ef /proc/self/ns/net
}

@test "a deadline is kept while a paused VM cannot take a new interface" {
    only_on software # The lab could use the time up before the pause.
    needs_root
    workload 'sleep 600'
    runcell run --detach --timeout 10s "$ID" </dev/null &>"$ID.out"
    # shellcheck disable=SC2030 # It is for this test alone.
    NAMESPACE=/proc/$(state_of pid)/ns/net
    runcell pause "$ID"
    plug_in
    run -124 runcell wait "$ID"
}

@test "a VM with only a loopback outlives its supervisor" {
    only_in_vm
    workload 'sleep 600'
    launch "$ID"
    kill -KILL "$(pgrep --exact runcell-watcher)"
    eventually no_longer pgrep --exact runcell-watcher
    same "$(within echo alive)" alive
    runcell delete --force "$ID"
    nothing_is_left
}

@test "what a VM cannot be given is refused by name, and changes nothing" {
    only_in_vm
    use_finished_namespace
    before=$(describe_namespace)
    run -1 unshare --mount sh -c 'mount -t tmpfs none /dev/net && exec "$@"' - "${RUNCELL[@]}" run "$ID"
    contains "$output" "eth0: make a tap: the host has no /dev/net/tun"
    same "$(describe_namespace)" "$before"

    inside ip xfrm policy add dir out dst 192.0.2.1 tmpl proto esp mode transport
    run -1 runcell run "$ID"
    contains "$output" "the network namespace has an IPsec policy"
}

@test "an interface is mirrored however long its description is" {
    only_in_vm
    use_finished_namespace
    seq -f 'link property add dev eth0 altname %0120g' 200 | inside ip -batch -
    workload 'ip -4 -o address show eth0'
    run -0 runcell run "$ID"
    [[ $output == *"inet 192.0.2.2/"* ]]
}

@test "a route keeps all its next hops" {
    use_finished_namespace
    inside ip -batch - <<<'link add eth1 index 77 up type veth peer name peer
        link set peer up
        address add 198.51.100.2/24 dev eth1
        route replace default nexthop via 192.0.2.1 weight 3 nexthop via 198.51.100.1
        route add 2001:db8:1::/64 nexthop via 2001:db8::1 nexthop via fe80::9 dev eth1'
    workload 'sleep 600'
    launch "$ID"
    taken() { within sh -c 'for n in $(seq 60); do ip route get "$0$n"; done' "$1" | grep -oE 'via \S+ dev \S+' | sort -u | xargs; }
    same "$(taken 203.0.113.)" "via 192.0.2.1 dev eth0 via 198.51.100.1 dev eth1"
    same "$(taken 2001:db8:1::)" "via 2001:db8::1 dev eth0 via fe80::9 dev eth1"
    inside ip route replace default via 198.51.100.1
    has_one_hop() { [[ $(taken 203.0.113.) == "via 198.51.100.1 dev eth1" ]]; }
    eventually has_one_hop
}

# bats test_tags=hosts
@test "a firewall in the namespace holds in both directions, whatever the workload does" {
    use_finished_namespace
    serve outside tcp::::7 udp::::7 tcp::::8 udp::::8
    inside nft 'table inet guard {
        chain in { type filter hook input priority 0; policy drop;
            ct state established,related accept; meta l4proto ipv6-icmp accept; iif lo accept; tcp dport 80 accept; reject with tcp reset; }
        chain out { type filter hook output priority 0; th dport 8 reject; }; }'
    workload 'netcheck serve tcp::::81 >/dev/null & exec netcheck serve tcp::::80' "$(with_capabilities NET_ADMIN NET_RAW)"
    launch "$ID"
    eventually has_printed ready
    same "$(within sh -c 'netcheck call tcp:192.0.2.1:7 300000; netcheck call udp:2001:db8::1:7 3000
        netcheck call tcp:2001:db8::1:7 300000; ping -c 1 192.0.2.1 | grep -c "bytes from"')" "from 192.0.2.2" "from [2001:db8::2]"{,} 1
    same "$(outside "$NETCHECK" call tcp:192.0.2.2:80 300000)" "from 192.0.2.1"
    same "$(outside "$NETCHECK" call tcp:2001:db8::2:80)" "from [2001:db8::1]"
    run -1 outside "$NETCHECK" call tcp:192.0.2.2:81
    contains "$output" refused
    for place in tcp:192.0.2.1:8 udp:192.0.2.1:8 tcp:2001:db8::1:8; do
        run -1 within netcheck call "$place"
        contains "$output" refused
    done
}

@test "rules hold whenever they come, and connections go on" {
    use_finished_namespace
    serve outside tcp::::7 tcp::::8
    for program in iptables-nft iptables-legacy; do
        workload 'while read -r line; do echo "$line"; done </data/keys | nc 192.0.2.1 8'
        mkfifo data/keys
        exec {keys}<>data/keys
        launch "$ID"
        eventually has_printed from
        inside "$program" -A OUTPUT -p tcp --dport 7 -j REJECT
        is_refused() { [[ $(within netcheck call tcp:192.0.2.1:7 2>&1) == *refused ]]; }
        eventually is_refused
        echo later >&"$keys"
        eventually has_printed later
        inside "$program" -F OUTPUT
        within netcheck call tcp:192.0.2.1:7
        remove_containers
        exec {keys}<&-
        rm data/keys
    done
}

# bats test_tags=hosts
@test "a mesh's rules send both directions to its proxy, which learns where they were going and is itself let through" {
    use_finished_namespace
    serve outside tcp::::7
    inside iptables-nft -t nat -A PREROUTING -p tcp -j REDIRECT --to-ports 15006
    inside iptables-nft -t nat -A OUTPUT -p tcp ! -o lo -m owner ! --uid-owner 1337 -j REDIRECT --to-ports 15001
    workload 'netcheck intercept tcp:0.0.0.0:15001 & exec netcheck intercept tcp:0.0.0.0:15006'
    launch "$ID"
    for port in 15001 15006; do eventually listens "$port"; done
    same "$(outside "$NETCHECK" call tcp:192.0.2.2:8080)" "for 192.0.2.2:8080"
    same "$(within netcheck call tcp:192.0.2.1:7 100000)" "for 192.0.2.1:7"
    same "$(runcell exec --user 1337 "$ID" netcheck call tcp:192.0.2.1:7)" "from 192.0.2.2"
}

@test "rules on the interface itself hold, and leave its frames as they are" {
    use_finished_namespace
    serve outside tcp::::7
    inside nft 'table netdev guard {
        chain in { type filter hook ingress device eth0 priority 100; tcp sport 7 counter; }
        chain out { type filter hook egress device eth0 priority 0; tcp dport 7 counter; }; }'
    workload 'sleep 600'
    launch "$ID"
    within netcheck call tcp:192.0.2.1:7
    same "$(inside nft list table netdev guard | grep -c 'packets [1-9]')" 2
    no_longer pgrep --exact runcell-router
}

@test "an interface with no Ethernet headers carries the container's traffic" {
    use_finished_namespace
    serve outside tcp::::7
    outside ip -batch - <<<'tuntap add far0 mode tun
        address add 198.51.100.1/24 dev far0
        link set far0 up'
    inside ip -batch - <<<'tuntap add vpn0 mode tun
        address add 198.51.100.2/24 dev vpn0
        link set vpn0 up'
    # shellcheck disable=SC2031 # use_finished_namespace has set it.
    "$NETCHECK" tunnel "/run/netns/far$ID" far0 "$NAMESPACE" vpn0 3>&- &
    SERVERS+=($!)
    workload 'sleep 600'
    launch "$ID"
    same "$(within netcheck call tcp:198.51.100.1:7 100000)" "from 198.51.100.2"
}

# bats test_tags=hosts
@test "a netkit interface, whose address is zero, carries the container's traffic" {
    use_finished_namespace
    inside ip link delete eth0
    outside ip link add lan type netkit peer name eth0 || skip "this kernel or this ip has no netkit"
    outside ip -batch - <<<"link set eth0 netns near$ID
        address add 192.0.2.1/24 dev lan
        link set lan up"
    inside ip -batch - <<<'address add 192.0.2.2/24 dev eth0
        link set eth0 up'
    contains "$(inside ip link show eth0)" "link/ether 00:00:00:00:00:00"
    serve outside tcp::::7
    workload 'exec netcheck serve tcp::::80'
    launch "$ID"
    eventually has_printed ready
    same "$(within netcheck call tcp:192.0.2.1:7 100000)" "from 192.0.2.2"
    same "$(outside "$NETCHECK" call tcp:192.0.2.2:80)" "from 192.0.2.1"
}

@test "a VM outlasts a time in which its processes have no descriptor left" {
    only_in_vm
    needs_root
    workload 'exec netcheck serve tcp:127.0.0.1:8080'
    create_with_namespace
    runcell start "$ID"
    eventually listens 8080
    monitor=$(pgrep --exact runcell-monitor)
    limit=$(prlimit --pid "$monitor" --nofile --output SOFT --noheadings)
    prlimit --pid "$monitor" --nofile=3:
    runcell exec "$ID" true 3>&- &
    run ! inside "$NETCHECK" call tcp:127.0.0.1:8080
    has_caller() { ss --no-header --unix --listening | grep -qE 'LISTEN +[1-9].*monitor'; }
    eventually has_caller
    prlimit --pid "$monitor" "--nofile=${limit// /}:"
    wait $!
    same "$(inside "$NETCHECK" call tcp:127.0.0.1:8080)" "from 127.0.0.1"
}

@test "on the host's network, its loopback is reached where the container has no server" {
    NAMESPACE=/proc/$$/ns/net
    inside ip link set lo up
    serve inside tcp:127.0.0.1:81 tcp:::1:82 udp:127.0.0.5:83 udp:::1:84
    use_namespace
    workload 'for place in tcp:127.0.0.1:81 tcp:::1:82; do netcheck call $place 500000; done
        for place in udp:127.0.0.5:83 udp:::1:84 tcp:127.0.0.1:90 tcp:::1:90 udp:127.0.0.1:90 udp:::1:90; do
            netcheck call $place 2>&1 | sed "s/.*: //"
        done'
    run -0 runcell run "$ID"
    local refused="connection refused"
    same "${output,,}" "from 127.0.0.1" "from [::1]" "from 127.0.0.1" "from [::1]" "$refused" "$refused" "$refused" "$refused"
}

@test "more than a thousand connections can be relayed at once" {
    only_in_vm
    workload 'exec netcheck serve tcp:127.0.0.1:8080' 'del(.process.rlimits)'
    create_with_namespace
    runcell start "$ID"
    eventually listens 8080
    inside "$NETCHECK" hold tcp:127.0.0.1:8080 1100 >holder.out 3>&- &
    PATIENCE=300 eventually has_printed held holder
    same "$(<holder.out)" "held 1100"
    same "$(inside "$NETCHECK" call tcp:127.0.0.1:8080 200000)" "from 127.0.0.1"
}

@test "the host's network, by omission or by path, is used and never changed" {
    NAMESPACE=/proc/$$/ns/net
    plug_in
    serve outside tcp::::7 udp::::7
    serve inside udp:127.0.0.53:53
    before=$(describe_namespace)
    workload 'netcheck call tcp:203.0.113.1:7 1000000; netcheck call udp:192.0.2.1:7; netcheck call tcp:2001:db8::1:7
        netcheck call udp:127.0.0.53:53; exec netcheck serve tcp:0.0.0.0:8080'
    for namespace in '' '{type: "network", path: "/proc/self/ns/net"}'; do
        use_namespace "$namespace"
        launch "$ID"
        eventually has_printed ready
        same "$(<"$ID.out")" "from 192.0.2.2" "from 192.0.2.2" "from [2001:db8::2]" "from 127.0.0.1" ready
        eventually listens 8080
        same "$(inside "$NETCHECK" call tcp:127.0.0.1:8080)" "from 127.0.0.1"
        run -0 outside "$NETCHECK" call tcp:192.0.2.2:8080 1000000
        [[ $output != "from 127."* ]]
        same "$(describe_namespace)" "$before"
        runcell delete --force "$ID"
        nothing_is_left
        no_longer pgrep --exact slirp4netns
    done
}
