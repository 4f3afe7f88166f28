#!/usr/bin/env bats
# shellcheck disable=SC2016 # Scripts are for the container's shell.
load helpers

status_line() { sed -n "s/^$2:\t//p" "/proc/$1/status"; }

@test "the monitor has an empty root, few capabilities and a seccomp filter on every thread" {
    only_in_vm
    workload 'sleep 600'
    create "$ID"
    monitor=$(jq '.helpers[0].pid' "$STATE/$ID/state.json")
    same "$(ls -A "/proc/$monitor/root/")" ""
    same "$(stat --dereference --format %i "/proc/$monitor/cwd/..")" "$(stat --dereference --format %i "/proc/$monitor/cwd")"
    for kind in mnt net ipc uts; do
        [[ $(readlink "/proc/$monitor/ns/$kind") != "$(readlink "/proc/self/ns/$kind")" ]]
    done
    for task in "/proc/$monitor"/task/*; do
        # The kernel's own workers for KVM run none of our code.
        [[ $(<"$task/comm") != kvm-* ]] || continue
        task=${task#/proc/}
        same "$(status_line "$task" Seccomp) $(status_line "$task" NoNewPrivs)" "2 1"
        same "$(status_line "$task" CapPrm) $(status_line "$task" CapBnd)" "00000000880000db 00000000880000db"
        [[ ${task##*/} == "$monitor" ]] || (($(status_line "$task" Seccomp_filters) > $(status_line "$monitor" Seccomp_filters)))
    done
}

@test "the /proc that Podman reads is read-only, has only the host's side of the container, and is not exported" {
    only_in_vm
    workload 'sleep 600' '.annotations."io.container.manager" = "libpod"'
    launch "$ID"
    pid=$(state_of pid)
    same "$(cat "/proc/$pid/root/proc/"[0-9]*/comm)" runcell-standin
    [[ -r /proc/$pid/root/proc/sys/kernel/hostname && ! -w /proc/$pid/root/proc/sys/kernel/hostname ]]
    for exported in "/proc/$pid/fd"/*; do
        [[ $(readlink "$exported") != mnt:* ]] || break
    done
    same "$(nsenter "--mount=$exported" /bin/sh -c '/bin/ls -d /data /proc/sys 2>/dev/null')" /data
    runcell exec "$ID" touch /data/bound
    [ -e data/bound ]
}

@test "the stand-in is the container to the host, and has no privileges" {
    only_in_vm
    workload 'sleep 600'
    touch rootfs/marker data/bound
    create "$ID"
    pid=$(state_of pid)
    [ -e "/proc/$pid/root/marker" ]
    [ -e "/proc/$pid/root/data/bound" ]
    for kind in mnt pid net ipc uts; do
        [[ $(readlink "/proc/$pid/ns/$kind") != "$(readlink "/proc/self/ns/$kind")" ]]
    done
    same "$(status_line "$pid" Seccomp) $(status_line "$pid" NoNewPrivs) $(status_line "$pid" CapPrm)" "2 1 0000000000000000"
}

@test "QEMU has an empty root, its own namespaces, a user of its own, no capabilities and a filter" {
    only_on software
    workload 'sleep 600'
    create "$ID"
    qemu=$(pgrep --exact qemu-system-...)
    same "$(ls -A "/proc/$qemu/root/")" ""
    for kind in mnt pid net ipc uts; do
        [[ $(readlink "/proc/$qemu/ns/$kind") != "$(readlink "/proc/self/ns/$kind")" ]]
    done
    for task in "/proc/$qemu"/task/*; do
        task=${task#/proc/}
        same "$(status_line "$task" Seccomp) $(status_line "$task" NoNewPrivs)" "2 1"
        same "$(status_line "$task" CapPrm) $(status_line "$task" CapBnd)" "0000000000000000 0000000000000000"
        [[ $(status_line "$task" Uid) == 65533* ]]
    done
}

@test "a template's builder is confined while its guest boots" {
    only_on kvm
    workload true
    "${RUNCELL[@]}" --cache "$BUNDLE/cache" run "$ID" </dev/null &>/dev/null 3>&- &
    runs_its_guest() { builder=$(pgrep --exact runcell-builder) && (($(status_line "$builder" Threads) > 1)) && kill -STOP "$builder"; }
    eventually runs_its_guest
    same "$(ls -A "/proc/$builder/root/")" ""
    [[ $(readlink "/proc/$builder/ns/net") != "$(readlink /proc/self/ns/net)" ]]
    same "$(status_line "$builder" Seccomp) $(status_line "$builder" NoNewPrivs) $(status_line "$builder" CapPrm)" "2 1 0000000000000000"
    kill -CONT "$builder"
    wait $!
}

# threads_of NAME: less the kernel's own workers for KVM.
threads_of() { ps -L --no-headers --format tid,comm "$(pgrep --exact "$1")" | awk '$2 !~ /^kvm-/ { print $1 }'; }

@test "a forbidden call kills, from each thread of the monitor and from each other process, and the container stops" {
    only_in_vm
    add_program netcheck
    workload 'netcheck serve tcp:127.0.0.1:80 & echo ready; sleep 600' # A listener brings the network's relay.
    is_confined() { [[ $(status_line "$(pgrep --exact runcell-network)" Seccomp) == 2 ]]; }
    victims=(runcell-monitor:1 runcell-monitor:2 runcell-standin:1 runcell-network:1)
    if [[ $WAY == kvm ]]; then victims+=(runcell-monitor:3); else victims+=(qemu-system-...:1); fi
    for victim in "${victims[@]}"; do
        echo "$victim"
        launch "$ID"
        eventually has_printed ready
        eventually is_confined
        call=execve
        [[ $victim != qemu* ]] || call=swapon # QEMU 10's filter fails an execve, and does not kill for it.
        same "$("$FIXTURES/bin/force-call" "$(threads_of "${victim%:*}" | sed -n "${victim#*:}p")" "$call")" killed
        eventually has_status stopped
        runcell delete "$ID"
        nothing_is_left
    done
    sleep 600 3>&- &
    eventually test "/proc/$!/exe" -ef "$(command -v sleep)"
    same "$("$FIXTURES/bin/force-call" $!)" survived
    kill $! || true
}

@test "the guest's memory has the workload's variables, and nothing that is the host's alone" {
    only_on software # There the memory is a file.
    mkdir secret-source
    workload 'sleep 600' '.annotations = {"runcell.memory-mib": "128", note: "secret-annotation"}
        | .hooks.poststart = [{path: "/bin/true", args: ["true", "secret-argument"], env: ["A=secret-variable"]}]
        | .mounts += [{destination: "/bound", source: "secret-source", options: ["bind"]}]
        | .process.env += ["A=secret-of-the-workload"]'
    launch "$ID"
    memory=$(find "/proc/$(pgrep --exact qemu-system-...)/fd" -lname '/memfd:*' | head -1)
    tar --create --sparse --dereference --absolute-names --file used "$memory" || [[ $? -eq 1 ]] # It changes meanwhile.
    same "$(grep -aoE "secret-(annotation|argument|variable|source|of-the-workload)|$BUNDLE" used | sort -u)" secret-of-the-workload
}

@test "the program is built with the usual hardening" {
    only_on host
    run -0 readelf --wide --program-headers --dynamic --dyn-syms "$PROGRAM"
    for mark in "Flags: NOW PIE" GNU_RELRO __stack_chk_fail _chk@; do contains "$output" "$mark"; done
    contains "$(grep GNU_STACK <<<"$output")" " RW "
}

@test "a guest that floods the host grows neither its descriptors, threads, memory nor log" {
    only_in_vm
    add_program hostile
    workload 'sleep 600' "$(with_capabilities SYSLOG)"' | .linux.devices = [{path: "/dev/kmsg", type: "c", major: 1, minor: 11}]
        | .linux.resources.devices += [{allow: true, type: "c", major: 1, minor: 11, access: "rw"}]'
    runcell --log log run --detach "$ID" </dev/null &>"$ID.out"
    monitor=$(pgrep --exact runcell-monitor)
    memory_kib() { status_line "$monitor" RssAnon | tr -dc 0-9; }
    descriptors() { find "/proc/$monitor/fd" | wc -l; }
    runcell exec "$ID" hostile flood 5
    memory=$(memory_kib) held=$(descriptors) logged=$(wc -c <log)

    runcell exec "$ID" hostile flood "$([[ $WAY == kvm ]] && echo 20 || echo 200)"
    holds_no_more() { (($(descriptors) <= held + 8)); }
    eventually holds_no_more
    (($(threads_of runcell-monitor | wc -l) <= 7))
    same "$(wc -c <log)" "$logged"
    [[ $WAY == kvm ]] || (($(memory_kib) < memory + 512)) # On kvm this counts the guest's own.
}
