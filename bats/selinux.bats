#!/usr/bin/env bats
# shellcheck disable=SC2016 # Scripts are for the container's shell.
#
# In a lab of its own, where test/hosts/run has loaded Debian's policy and contrib/selinux, and enforces them.
load helpers

PROCESS=system_u:system_r:container_kvm_t:s0:c1,c2
[[ $WAY != host ]] || PROCESS=${PROCESS/_kvm}
FILES=system_u:object_r:container_file_t:s0:c1,c2
OTHERS=system_u:object_r:container_file_t:s0:c3,c4

setup() {
    make_bundle
    echo '{"guestTimeoutSeconds": 30}' >"$FIXTURES/settings.json" # A denial can show as silence.
    echo mine >data/mine
    chcon --recursive "$FILES" rootfs data
    echo theirs >data/theirs
    chcon "$OTHERS" data/theirs
    LABELLED=".process.selinuxLabel = \"$PROCESS\" | .linux.mountLabel = \"$FILES\""
}

teardown() {
    [[ -n ${BATS_TEST_COMPLETED:-} ]] || dmesg --read-clear | grep -o 'avc:.*' | tail -30
    remove_containers
}

label_of() { tr -d '\0' <"/proc/$1/attr/current"; }

@test "a container reaches the files of its label and no others, and makes files with that label" {
    same "$(getenforce)" Enforcing
    workload '{ cat /data/mine; cat /data/theirs 2>&1 | grep -c denied; } >/data/new' "$LABELLED"
    runcell run "$ID"
    same "$(<data/new)" mine 1
    same "$(stat -c %C data/new)" "$FILES"
}

@test "the process that runs the workload has the label, through exec, pause and kill" {
    workload 'sleep 600' "$LABELLED"
    launch "$ID"
    [[ $WAY == host ]] && pid=$(state_of pid) || pid=$(pgrep --exact runcell-monitor)
    same "$(label_of "$pid")" "$PROCESS"
    runcell pause "$ID"
    runcell resume "$ID"
    runcell exec "$ID" grep -q mine /data/mine
    run -2 runcell exec "$ID" grep -q theirs /data/theirs
    runcell kill "$ID" KILL
    eventually has_status stopped
}

@test "a labelled container has a network, and sees the host's changes" {
    ip -batch - <<<"netns add $ID
        link add far up type veth peer name eth0 netns $ID
        address add 192.0.2.1/24 dev far"
    ip -netns "$ID" -batch - <<<'address add 192.0.2.2/24 dev eth0
        link set eth0 up'
    workload 'exec httpd -f -h /data' "$LABELLED | (.linux.namespaces[] | select(.type == \"network\")).path = \"/run/netns/$ID\""
    launch "$ID"
    serves() { [[ $(busybox wget -T 20 -qO- http://192.0.2.2/mine) == "$1" ]]; }
    eventually serves mine
    echo changed >data/mine
    serves changed
    ip link delete far
}

@test "Podman labels a container, and a volume for it alone" {
    podman() {
        command podman --root "$PWD/storage" --cgroup-manager cgroupfs --events-backend none --runtime "$PROGRAM" \
            --runtime-flag "config=$FIXTURES/settings.json" --runtime-flag "${WAY_FLAGS[0]#--}=${WAY_FLAGS[1]}" "$@"
    }
    tar -C rootfs -c . | podman import - busybox
    mkdir own
    IFS=: read -r _ _ type _ <<<"$PROCESS"
    podman run --rm --network none --log-driver none --security-opt "label=type:$type" -v ./own:/own:Z -v ./data:/data busybox \
        sh -c 'cat /data/theirs 2>&1 | grep -c denied >/own/count'
    same "$(<own/count)" 1
    contains "$(stat -c %C own/count)" container_file_t:s0:c
}

@test "a label that the policy lacks is refused by name" {
    workload true '.process.selinuxLabel = "system_u:system_r:no_such_t:s0"'
    run -1 runcell run "$ID"
    contains "$output" "the policy has no such label"
}
