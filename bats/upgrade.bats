#!/usr/bin/env bats
# shellcheck disable=SC2016 # Scripts are for the container's shell.
#
# The earlier release, in $RELEASE, makes containers and stores things. The present program takes them over.
load helpers
load try

setup() {
    [[ $HOSTTYPE == x86_64 ]] || skip "the earlier release runs only on x86-64"
    [[ -n ${RELEASE:-} ]] || skip "the earlier release is built from git's history, which this tree lacks"
    make_bundle
}

keep_records() { RUNCELL+=(--records records); }

# released FUNCTION [ARG...]: calls a helper with the earlier release in the program's place.
released() {
    local plain=("${RUNCELL[@]/#"$PROGRAM"/$RELEASE/runcell}") keeping=("${KEEPING[@]/#"$PROGRAM"/$RELEASE/runcell}")
    local RUNCELL=("${plain[@]}") KEEPING=("${keeping[@]}")
    "$@"
}

listed() { runcell list --format json | jq --raw-output '.[] | "\(.id) \(.status)"'; }
stats() { runcell events --stats "$ID" | jq --raw-output ".data | $1"; }

@test "a running container is listed, entered, updated, paused and signalled, and its record is completed" {
    keep_records
    echo old >data/file
    workload 'trap "echo ended >/data/file; exit 9" TERM; echo ready; sleep 600 & wait' \
        '.linux.resources += {memory: {limit: 50331648, swap: 50331648}, pids: {limit: 20}}'
    released launch "$ID"
    eventually has_printed ready
    [[ /proc/$(pgrep --exact runcell-watcher)/exe -ef $RELEASE/runcell || $WAY == host ]]
    same "$(listed)" "$ID running"
    same "$(runcell state "$ID")" "$(released runcell state "$ID")"

    run -3 runcell exec --env WORD=said "$ID" sh -c 'echo $WORD; cat - /data/file; exit 3' <<<typed
    same "$output" said typed old
    contains "$(runcell ps "$ID")" "sleep 600"
    runcell update --memory 32m --memory-swap 32m --pids-limit 30 "$ID"
    same "$(stats '"\(.memory.usage.limit) \(.pids.limit)"')" "$((32 << 20)) 30"
    run -137 runcell exec "$ID" dd if=/dev/zero of=/dev/null bs=40M count=1

    runcell pause "$ID"
    has_status paused
    runcell resume "$ID"
    runcell kill "$ID"
    run -9 runcell wait "$ID"
    same "$(<data/file)" ended
    runcell delete "$ID"
    same "$(runcell record --json "$ID" | jq --raw-output '"\(.status) \(.outcome.status)"')" "completed 9"
    nothing_is_left
}

@test "containers that were left created, paused or stopped are started, resumed, killed and deleted" {
    workload 'echo ran; exit 4'
    released create "$ID-created"
    released launch "$ID-stopped"
    workload 'exec sleep 600'
    released launch "$ID"
    released runcell pause "$ID"
    run -4 runcell wait "$ID-stopped"
    same "$(listed)" "$ID paused" "$ID-created created" "$ID-stopped stopped"

    runcell start "$ID-created"
    run -4 runcell wait "$ID-created"
    same "$(<"$ID-created.out")" ran
    runcell resume "$ID"
    same "$(runcell exec "$ID" echo awake)" awake
    released runcell pause "$ID"
    runcell delete --force "$ID"
    for name in created stopped; do runcell delete "$ID-$name"; done
    nothing_is_left
}

@test "a pod keeps its network and its member, and takes a new member" {
    add_program netcheck
    ip netns add "$ID"
    ip link add outer up type veth peer name eth0 netns "$ID"
    ip address add 192.0.2.1/24 dev outer
    ip -netns "$ID" -batch - <<<$'address add 192.0.2.2/24 dev eth0\nlink set eth0 up\nlink set lo up'
    workload 'exec sleep 600' "(.linux.namespaces[] | select(.type == \"network\")).path = \"/run/netns/$ID\""
    released launch "$ID"
    workload 'exec netcheck serve tcp:0.0.0.0:80'
    released launch "$ID-old"
    eventually has_printed ready "$ID-old"

    same "$("$FIXTURES/bin/netcheck" call tcp:192.0.2.2:80)" "from 192.0.2.1"
    workload 'netcheck call tcp:127.0.0.1:80; echo written >/data/file; cat /proc/sys/kernel/random/boot_id'
    run -0 runcell run "$ID-new"
    same "$output" "from 127.0.0.1" "$(runcell exec "$ID-old" cat /proc/sys/kernel/random/boot_id)"
    same "$(<data/file)" written
    runcell kill "$ID-old" KILL
    run -137 runcell wait "$ID-old"
    has_status running
    remove_containers
    ip netns delete "$ID"
    nothing_is_left
}

CHANGES='echo three >>src/edited; rm src/deleted; chmod 755 kept; mkdir new; echo new >new/file; ln -s kept link'

expect_changes() {
    cp -a . ../expected
    (cd ../expected && sh -c "$CHANGES")
}

@test "a record is read and pruned, and a stage that was applied in part is shown and applied" {
    enter_project
    expect_changes
    run -3 released attempt "$CHANGES; exit 3"
    same "$(recorded '[.status, .outcome.status, .changes.deleted]')" '["completed",3,1]'
    same "$(recorded .hashes)" "$(released recorded .hashes)"
    released stage apply new link

    same "$(stage list)" "mode      kept (644 to 755)" "deleted   src/deleted" "modified  src/edited"
    contains "$(stage diff src/edited)" $' two\n+three'
    stage apply
    same "$(contents_of .)" "$(contents_of ../expected)"
    keeping prune --all
    same "$(find "$RECORDS" -name '*.begun' -o -name '*.json' -o -name '*.stage')" ""
}

@test "a run goes on from an earlier release's stage" {
    enter_project
    expect_changes
    released attempt "$CHANGES"
    attempt --continue 'echo four >>src/edited'
    echo four >>../expected/src/edited
    stage apply
    same "$(contents_of .)" "$(contents_of ../expected)"
}

@test "a stage still refuses to overwrite a later edit, and can be dropped" {
    only_on host
    enter_project
    released attempt "$CHANGES"
    echo mine >src/edited
    before=$(contents_of .)
    run -1 stage apply
    contains "$output" "conflict: src/edited"
    stage drop
    same "$(contents_of .)" "$before"
}

@test "an apply that was killed at any step is finished" {
    only_on host
    enter_project
    expect_changes
    cp -a . ../original
    apply_until() { "$FIXTURES/bin/at-step" "$1" 'kill -KILL $1' "$(command -v env)" "${KEEPING[@]:1}" stage apply >/dev/null; }
    for ((step = 1; ; step++)); do
        rm -rf ./* && cp -a ../original/. .
        released attempt "$CHANGES"
        released apply_until "$step" && break
        stage apply "$(recorded .id)" >/dev/null
        same "$(contents_of .)" "$(contents_of ../expected)"
    done
    ((step > 10))
}

@test "a checkpoint with open files and a stage is restored, and a running container is checkpointed" {
    only_on kvm
    keep_records
    seq 3 >rootfs/etc/lines
    workload 'cd /data; echo nameless >gone; exec 3</etc/lines 4>log 5<gone; rm gone; read -r _ <&3; echo before >&4; echo ready
        read -r name; read -r line <&3; echo "$name" >&4; echo "$line"; cat log - <&5; exit 7' \
        '.annotations["runcell.memory-mib"] = "128" | .mounts[-1].options += ["staged"]'
    mkfifo keys
    released runcell run --detach "$ID" <>keys &>"$ID.out" 3>&-
    eventually has_printed ready
    released runcell checkpoint --leave-running --image-path old "$ID"
    runcell checkpoint --image-path new "$ID"

    for clone in old-file old-uffd new-file; do
        run -7 runcell restore --image-path "${clone%-*}" --memory "${clone#*-}" "$ID-$clone" <<<"$clone"
        same "$output" 2 before "$clone" nameless
    done
    runcell stage apply "$ID-old-file"
    same "$(<data/log)" before old-file

    # The old guest, under the present monitor.
    runcell restore --image-path old --detach "$ID" <>keys &>"$ID.out" 3>&-
    runcell update --pids-limit 30 "$ID"
    runcell pause "$ID"
    runcell resume "$ID"
    same "$(runcell exec "$ID" cat /data/log)" before
    runcell checkpoint --image-path again "$ID"
    run -7 runcell restore --image-path again "$ID-again" <<<again
    same "$output" 2 before again nameless
    nothing_is_left
}

@test "a checkpoint's bound socket is reached from its clone" {
    only_on kvm
    add_program netcheck
    "$FIXTURES/bin/netcheck" serve unix:agent &>agent.out 3>&- &
    local server=$!
    eventually has_printed ready agent
    workload 'sleep 600' \
        '.annotations["runcell.memory-mib"] = "128" | .mounts += [{destination: "/agent", source: "agent", options: ["bind"]}]'
    released launch "$ID"
    released runcell checkpoint "$ID"
    runcell restore --detach "$ID" </dev/null &>"$ID.out"
    same "$(runcell exec "$ID" netcheck call unix:/agent)" "from 0:0"
    kill "$server"
}
