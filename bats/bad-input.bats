#!/usr/bin/env bats
# shellcheck disable=SC2016 # Scripts are for the container's shell.
load helpers

# refused CAUSE [GLOBAL FLAG...]: create fails with one line that names the cause, and leaves nothing.
refused() {
    run -1 runcell "${@:2}" create "$ID"
    contains "$output" "$1"
    same "${#lines[@]}" 1
    nothing_is_left
}

with_false_init() {
    mkdir initramfs
    cp "$FIXTURES/bin/false-init" initramfs/init
    [[ $1 == silent ]] || touch initramfs/exit
    (cd initramfs && find . | cpio --quiet --create --format=newc >../initrd)
    jq --null-input --arg initrd "$PWD/initrd" "{\$initrd, guestTimeoutSeconds: $2}" >settings.json
}

@test "a config that is missing or malformed is refused" {
    edit_config '.process.rlimits = [{type: "RLIMIT_NOFILE", soft: -1, hard: 64}]'
    refused "process.rlimits[0].soft: expected an unsigned 64-bit integer"
    printf '{\n"process": ]' >config.json
    refused "config.json: line 2"
    rm config.json
    refused "config.json: no such file or directory"
}

@test "a field that is not built is refused, not ignored" {
    edit_config '.linux.intelRdt = {closID: "fast"}'
    refused "linux.intelRdt: is not supported"
}

@test "a bad id is refused" {
    for id in ../escape 'a b' . '' $'line\nbreak'; do
        run -1 runcell create "$id"
        [[ $output == *"container "[iI][dD]* && ${#lines[@]} -eq 1 ]]
    done
    [ ! -e escape ]
    nothing_is_left
}

@test "a missing root, bind source or pid file's folder is refused" {
    workload true
    run -1 runcell create --pid-file nowhere/pid "$ID"
    contains "$output" "--pid-file"
    nothing_is_left
    rmdir data
    refused "at /data: open $BUNDLE/data: no such file or directory"
    edit_config '.root.path = "elsewhere"'
    refused "root.path: open $BUNDLE/elsewhere: no such file or directory; it must be a folder"
}

@test "a command that cannot run fails create, in the words that engines match" {
    edit_config '.process.args = ["missing"]'
    refused "executable file not found"
    touch rootfs/bin/plain
    edit_config '.process.args = ["/bin/plain"]'
    refused "permission denied"
}

@test "an error reaches both the log and standard error" {
    rm config.json
    refused "no such file" --log log.json --log-format json
    same "runcell: $(jq --raw-output 'select(.level == "error").msg' log.json)" "$output"
}

@test "an unusable /dev/kvm is refused, and auto falls back with one warning" {
    only_in_vm
    workload 'echo ran'
    RUNCELL=(unshare --mount sh -c '[ ! -e /dev/kvm ] || mount --bind /dev/null /dev/kvm; exec "$@"' _ "${RUNCELL[@]}")
    refused /dev/kvm --accel kvm
    [[ $WAY == software ]] || return 0
    run -0 runcell --accel auto run "$ID"
    [[ ${lines[0]} == "runcell: warning: using the software accelerator"* && ${lines[1]} == ran && ${#lines[@]} -eq 2 ]]
}

@test "firmware that is missing or is not a kernel is refused" {
    only_in_vm
    echo '{"kernel": "/nowhere"}' >settings.json
    refused "the firmware file /nowhere is missing" --config settings.json
    echo "{\"kernel\": \"$PWD/config.json\"}" >settings.json
    refused kernel --config settings.json --boot cold
}

@test "a guest that panics at boot fails create, with its console escaped" {
    only_in_vm
    with_false_init panicking 120
    refused "Kernel panic" --config settings.json
    contains "$output" 'last words \x1b[2J'
    [[ $WAY == software ]] || refused "Kernel panic" --config settings.json --boot cold
}

@test "a guest that never answers fails create at the deadline" {
    only_in_vm
    with_false_init silent 3
    refused "no answer within 3 s; its console" --config settings.json
    [[ $WAY == software ]] || refused "no answer within 3 s; its console" --config settings.json --boot cold
}

@test "a VM that is lost ends its container, and wait says why" {
    only_in_vm
    workload 'echo ready; sleep 600'
    launch "$ID"
    eventually has_printed ready
    kill -KILL "$(jq '.helpers[0].pid' "$STATE/$ID/state.json")"
    run -255 runcell wait "$ID"
    contains "$output" "the VM's monitor was killed"
    runcell delete "$ID"
    nothing_is_left
}

@test "a guest that panics under its workload ends it, and run says why" {
    only_in_vm
    workload 'echo 2 >/proc/sys/vm/panic_on_oom; exec tail /dev/zero' \
        'del(.linux.readonlyPaths) | .annotations["runcell.memory-mib"] = "128"'
    run -255 runcell run "$ID"
    contains "$output" "Kernel panic"
    nothing_is_left
}
