#!/usr/bin/env bats
# shellcheck disable=SC2016 # Scripts are for the container's shell.
#
# These also run on a host with Linux 6.1, whose freezer never reports a KVM machine's cgroup frozen.
load helpers

has_ticked_past() { (($(wc -l <data/ticks) > $1)); }

begin_mapping() {
    add_program mapper
    echo old | tee rootfs/file >data/file
    workload 'exec mapper /file /data/file'
    launch "$ID"
    eventually has_printed ready
}

# bats test_tags=hosts
@test "what was written through a mapping is on the host while paused, and after a kill" {
    begin_mapping
    runcell pause "$ID"
    has_status paused
    same "$(cat rootfs/file data/file)" new new
    runcell kill "$ID" KILL
    run -137 runcell wait "$ID"
    same "$(cat rootfs/file data/file)" new new
}

# bats test_tags=hosts
@test "pause holds without the guest's help, and delete then loses nothing of a mapping" {
    only_in_vm
    begin_mapping
    runcell exec --detach "$ID" sh -c 'while :; do echo >>/data/ticks; sleep 0.1; done' </dev/null &>/dev/null 3>&-
    eventually test -s data/ticks
    monitor=$(jq '.helpers[0].pid' "$STATE/$ID/state.json")
    pause_unheard() {
        kill -STOP "$monitor"
        runcell pause "$ID"
        kill -CONT "$monitor"
    }
    pause_unheard
    ticks=$(wc -l <data/ticks)
    sleep 2
    same "$(wc -l <data/ticks) $(state_of status)" "$ticks paused"

    runcell resume "$ID"
    eventually has_ticked_past $((ticks + 3))
    runcell delete --force "$ID"

    begin_mapping
    monitor=$(jq '.helpers[0].pid' "$STATE/$ID/state.json")
    pause_unheard
    runcell delete --force "$ID"
    same "$(cat rootfs/file data/file)" new new
    nothing_is_left
}

@test "a paused workload does not run during a checkpoint, nor after one that is killed" {
    only_on kvm
    workload 'while :; do echo >>/data/ticks; done' '.annotations["runcell.memory-mib"] = "128"'
    launch "$ID"
    eventually test -s data/ticks
    runcell pause "$ID"
    ticks=$(wc -l <data/ticks)
    caught=0
    for ((step = 4; ; step += 3)); do
        rm -f status
        run "$FIXTURES/bin/at-step" "$step" "${RUNCELL[*]} state $ID >status; kill -KILL \$1" \
            "${RUNCELL[@]}" checkpoint --leave-running "$ID"
        eventually has_status paused
        [[ -e status ]] || break
        [[ $(jq --raw-output .status status) == paused ]] || caught=$((caught + 1))
        ((caught < 2)) || step=1000
    done
    ((caught > 0))
    same "$(wc -l <data/ticks)" "$ticks"

    runcell delete --force "$ID"
    runcell restore --detach "$ID" </dev/null &>"$ID.out" 3>&-
    eventually has_ticked_past "$ticks"
}
