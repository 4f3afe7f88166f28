#!/usr/bin/env bats
# Each test brings about one kind of fault before each step of each command, as test/programs/at-step.cpp
# counts them. Every VM costs seconds, so without SOAK only some of the steps are tried.
# shellcheck disable=SC2016 # Scripts are for another shell.
load helpers

COMMANDS=(create start run exec kill pause resume update delete)

setup() {
    make_bundle
    head -c 65536 /dev/urandom >rootfs/original
    workload 'dd if=/original of=/data/synced conv=fsync 2>&- && echo ready && [ ! -e /data/brief ] && exec sleep 600'
}

# Brings the container to where a command applies, and sets `words` to its arguments.
prepare_for() {
    rm -f data/* "$ID.out"
    words=("$1" "$ID")
    case $1 in
    create) ;;
    run) touch data/brief ;;
    start) create "$ID" ;;
    *) launch "$ID" && eventually has_printed ready ;;&
    resume) runcell pause "$ID" ;;
    exec) words+=(true) ;;
    kill) words+=(KILL) ;;
    update) words+=(--pids-limit 50 --memory 64m) ;;
    delete) words+=(--force) ;;
    esac
}

no_workload_runs() {
    pgrep --runstates R,S,D --exact 'sleep|qemu-system-...|runcell-(monitor|standin)' &>/dev/null && return 1
    (($? == 1))
}

# Whatever the status is, the container can do what that promises.
state_is_true() {
    case $(runcell state "$ID" 2>state.error | jq --raw-output .status) in
    '') contains "$(<state.error)" "does not exist" && no_workload_runs ;;
    stopped) no_workload_runs ;;
    created) runcell start "$ID" && false ;;
    paused) runcell resume "$ID" && false ;;
    running) runcell exec "$ID" true ;;
    *) false ;;
    esac
}

recovers() {
    eventually state_is_true
    runcell delete --force "$ID"
    nothing_is_left
    eventually no_workload_runs
    ! grep -qs ready "$ID.out" || cmp rootfs/original data/synced
}

# at_each_step SCRIPT [AFTERWARDS]: the script's $1 is the command's pid.
at_each_step() {
    local command step stride=1 faults=0
    [[ -n ${SOAK:-} ]] || case $WAY in
    software) stride=23 ;;
    kvm) stride=41 ;;
    esac
    step=$((BATS_TEST_NUMBER * 7 % stride + 1))
    for command in "${COMMANDS[@]}"; do
        for (( ; ; step += stride)); do
            # A short command with no step left is not worth a VM.
            ((stride == 1 || step < 12)) || [[ $command =~ create|run|exec|delete ]] || break
            echo "$command, at step $step"
            rm -f reached
            prepare_for "$command"
            status=0
            timeout "${PATIENCE:-120}" "$FIXTURES/bin/at-step" "$step" "touch reached; $1" "${RUNCELL[@]}" "${words[@]}" \
                </dev/null &>>"$ID.out" 3>&- || status=$?
            # It ended by itself, or by the fault.
            [[ $status =~ ^(0|1|137|255)$ ]] || { cat "$ID.out" && echo "status $status" && false; }
            ${2:-}
            recovers
            [[ -e reached ]] || break
            faults=$((faults + 1))
        done
        step=$(((step + faults) % stride + 1))
    done
    echo "# $faults faults" >&3
    ((faults > 0))
}

@test "the runtime is killed" {
    at_each_step 'kill -KILL $1'
}

@test "the container's process, or its stand-in, is killed" {
    at_each_step 'pkill -KILL --exact "sleep|runcell-standin" || pkill -KILL --parent $1 --exact runcell'
}

@test "a container that ends while it is being paused is not left frozen" {
    prepare_for pause
    run -1 "$FIXTURES/bin/at-step" 2 "kill -KILL $(state_of pid); ${RUNCELL[*]} wait $ID; true" "${RUNCELL[@]}" pause "$ID"
    contains "$output" "container not running"
    recovers
}

@test "a container that is killed while paused is not left frozen by resume" {
    prepare_for resume
    kill -KILL "$(state_of pid)"
    if [[ -e /sys/fs/cgroup/cgroup.procs ]]; then
        eventually has_status stopped
        run -1 runcell resume "$ID"
        contains "$output" "container not paused"
    else # Under cgroup v1 it dies only once it has thawed.
        runcell resume "$ID"
    fi
    eventually no_workload_runs
    recovers
}

@test "the monitor is killed" {
    only_in_vm
    at_each_step 'pkill -KILL --exact runcell-monitor'
}

@test "QEMU is killed" {
    only_on software
    at_each_step 'pkill -KILL --exact qemu-system-...'
}

@test "the disk of the state fills up" {
    mkdir "$STATE"
    mount -t tmpfs -o size=256k state "$STATE"
    delete_while_full() {
        eventually state_is_true
        runcell delete --force "$ID"
        rm -f "$STATE/.filler"
    }
    at_each_step "cat /dev/zero >$STATE/.filler 2>&-" delete_while_full
    umount "$STATE"
}

@test "another command deletes the container" {
    rival_has_ended() { [[ ! -e reached || -e deleted ]] && rm -f deleted; }
    await_rival() { eventually rival_has_ended; }
    at_each_step "(${RUNCELL[*]} delete --force $ID; touch deleted) & sleep 0.03" await_rival
}

@test "all commands race on one id" {
    race() {
        for _ in $(seq "$([[ $WAY == host || -n ${SOAK:-} ]] && echo 40 || echo 3)"); do
            timeout "${PATIENCE:-120}" "${RUNCELL[@]}" "$@" </dev/null &>>raced || echo "$1 $?" >>statuses
        done
    }
    racers=()
    for words in "create $ID" "run --detach $ID" "start $ID" "exec --detach $ID true" "pause $ID" "resume $ID" "kill $ID KILL" \
        "update --pids-limit 50 $ID" "state $ID" "delete $ID" "delete --force $ID"; do
        # shellcheck disable=SC2086 # They are words.
        race $words 3>&- &
        racers+=($!)
    done
    wait "${racers[@]}"
    # A forced delete kills a create that is at work.
    same "$(grep -vE ' (1|137|255)$' statuses)" ""
    recovers
}

@test "a guest that panics leaves what it synced" {
    only_in_vm
    edit_config 'del(.linux.readonlyPaths) | .annotations["runcell.memory-mib"] = "128"'
    launch "$ID"
    eventually has_printed ready
    run -255 runcell exec "$ID" sh -c 'echo 2 >/proc/sys/vm/panic_on_oom; exec tail /dev/zero'
    eventually has_status stopped
    recovers
}

@test "a container whose output is blocked can be deleted" {
    workload 'dd if=/original of=/data/synced conv=fsync; yes | head -c 60000; touch /data/writing; yes'
    mkfifo blocked
    exec {held}<>blocked
    "${RUNCELL[@]}" run "$ID" </dev/null &>blocked 3>&- &
    eventually test -e data/writing
    recovers
    cmp rootfs/original data/synced
    wait $! || same $? 137
    exec {held}<&-
}

@test "a full cache or log costs no container" {
    mkdir full
    mount -t tmpfs -o size=4k,mode=700 full full
    head -c 4096 /dev/zero >full/filler
    workload 'echo it ran' '.linux.seccomp = {defaultAction: "SCMP_ACT_ALLOW"}'
    run -0 runcell --cache "$BUNDLE/full" --log full/log run "$ID"
    same "$output" "it ran"
    same "$(find full -type f ! -name filler ! -name log)" ""
    umount full
}
