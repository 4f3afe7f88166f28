#!/usr/bin/env bats
# The known ways in which an image or a workload turns a runtime against its host.
# shellcheck disable=SC2016 # Scripts are for the container's shell.
load helpers
load refusal

setup() {
    make_bundle
    mkdir outside
    echo secret >outside/sentinel
}

outside_is_untouched() {
    same "$(ls -A outside) $(<outside/sentinel)" "sentinel secret"
    same "$(grep "$BUNDLE/outside" /proc/self/mountinfo)" ""
}

@test "a folder that keeps turning into a link leads no mount, device or working folder out of the root" {
    mkdir rootfs/race
    ln -s "$BUNDLE/outside" rootfs/link
    workload true '.process.cwd = "/race/cwd" | .mounts += [
        {destination: "/race/folder/deeper", type: "tmpfs", source: "tmpfs"},
        {destination: "/race/sentinel", source: "config.json", options: ["bind"]}]
        | .linux.devices = [{path: "/race/null", type: "c", major: 1, minor: 3}]'
    (cd rootfs && exec nice "$FIXTURES/bin/hostile" swap race link) 3>&- &
    for _ in $(seq "$([[ $WAY == host ]] && echo 100 || echo 2)"); do
        runcell run "$ID" &>>runs || true
    done
    kill $!
    # Some lookups did meet the link, and took it to a place in the image.
    [[ $WAY != host || -d rootfs/$BUNDLE/outside ]]
    outside_is_untouched
    nothing_is_left
}

@test "no descriptor of the runtime's is a working folder, a program or left open" {
    only_on host
    workload 'sleep 600'
    launch keeps-running
    for number in {3..16}; do
        reach='cat sentinel outside/sentinel ../outside/sentinel ../../outside/sentinel; ls /proc/$$/cwd/../../../.. | grep -x usr'
        workload "$reach" ".process.cwd = \"/proc/self/fd/$number\""
        run runcell --log log run "$ID" 9<outside
        [[ $output != *secret* && $output != *$'\n'usr* ]]
        run runcell --log log exec --cwd "/proc/self/fd/$number" keeps-running sh -c "$reach" 9<outside
        [[ $output != *secret* && $output != *$'\n'usr* ]]
        run ! runcell exec keeps-running "/proc/self/fd/$number/../../../../../../../..$(type -P jq)" --version 9<outside
    done
    workload 'ls /proc/1/fd; :' '.process.cwd = "/"'
    same "$(runcell --log log run "$ID" 9<outside)" 0 1 2
    same "$(runcell --log log exec keeps-running sh -c 'ls /proc/$$/fd; :' 9<outside)" 0 1 2
}

@test "a workload that catches the runtime's program in /proc cannot write to it" {
    only_on host
    add_program hostile
    # On a file system of its own, which is how the workload knows it.
    mkdir copy
    mount -t tmpfs copy copy
    cp "$PROGRAM" copy/
    workload 'exec hostile overwrite' "$(with_capabilities SYS_PTRACE)"
    launch "$ID"
    printf '#!/proc/self/exe\n' >rootfs/bin/trap
    chmod +x rootfs/bin/trap
    is_caught() {
        copy/runcell --root "$STATE" exec "$ID" /bin/trap &>/dev/null
        has_printed caught
    }
    eventually is_caught
    touch data/idle
    runcell wait "$ID"
    same "$(<"$ID.out")" caught refused
    cmp "$PROGRAM" copy/runcell
    umount copy
}

@test "a false /proc in the image takes none of the runtime's writes, and a mount cannot make one" {
    mkdir -p rootfs/proc/{sys/kernel,self/attr} rootfs/real
    for file in sys/kernel/domainname sys/kernel/msgmax self/oom_score_adj self/attr/exec; do
        ln -s "$BUNDLE/outside/sentinel" "rootfs/proc/$file"
    done
    cp config.json config.plain
    workload 'cat /real/sys/kernel/msgmax /real/self/oom_score_adj' '(.mounts[] | select(.type == "proc")).destination = "/real"
        | del(.linux.maskedPaths, .linux.readonlyPaths) | .linux.sysctl."kernel.msgmax" = "4321" | .process.oomScoreAdj = 77'
    run -0 runcell run "$ID"
    same "$output" 4321 77
    outside_is_untouched

    mv config.plain config.json
    ln -s /proc/sys rootfs/innocent
    refuses '.mounts += [{destination: "/proc/sys/kernel", source: "outside", options: ["bind"]}]' "inside /proc"
    [[ $WAY != host ]] || refuses '.mounts += [{destination: "/innocent/kernel", source: "outside", options: ["bind"]}]' "inside /proc"
}

@test "an image's own /dev/null does not undo a mask" {
    mkdir rootfs/dev
    ln -s /proc/version rootfs/dev/null
    workload 'wc -c </proc/cmdline' '.mounts |= map(select(.destination | startswith("/dev") | not)) | .linux.maskedPaths = ["/proc/cmdline"]'
    run -0 runcell run "$ID"
    same "$output" 0
}
