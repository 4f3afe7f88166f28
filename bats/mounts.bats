#!/usr/bin/env bats
# shellcheck disable=SC2016 # Scripts are for the container's shell.
load helpers
load refusal

# `try COMMAND` prints "yes" or "no". `options PATH` prints those of the topmost mount there.
TOOLS='try() { if (eval "$1") >/dev/null 2>&1; then echo yes; else echo no; fi; }
    options() { awk -v path="$1" "\$5 == path {found = \$6} END {print found}" /proc/self/mountinfo; }
'

# bind SOURCE DESTINATION [OPTION...]
bind() {
    edit_config --arg source "$1" --arg destination "$2" --arg options "${*:3}" \
        '.mounts += [{$source, $destination, type: "bind", options: ($options | split(" "))}]'
}

# tmpfs DESTINATION [OPTION...]
tmpfs() {
    edit_config --arg destination "$1" --arg options "${*:2}" \
        '.mounts += [{source: "tmpfs", $destination, type: "tmpfs", options: ($options | split(" "))}]'
}

# A folder with a mount inside it. Test mounts end with the sandbox.
make_nest() {
    mkdir -p "$1/inner"
    mount -t tmpfs inner "$1/inner"
    echo nested >"$1/inner/file"
}

@test "files and folders are bound with their options, in order, and below a tmpfs" {
    make_nest nest
    mkdir tools
    cp rootfs/bin/busybox tools/true
    echo single >file
    bind file /etc/new/file bind ro
    bind "$BUNDLE/file" /writable bind
    bind nest /flat bind
    bind nest /top rbind ro
    bind nest /all rbind rro
    bind tools /noexec bind noexec nosuid nodev noatime
    bind tools /exec bind
    bind nest /covered rbind
    bind tools /covered bind
    tmpfs /scratch mode=755
    bind file /scratch/deep/file bind
    workload "$TOOLS"'cat /etc/new/file /scratch/deep/file /top/inner/file; echo "[$(ls /flat/inner)]" $(ls /covered)
        for path in /etc/new/file /top/new /top/inner/new /all/inner/new; do try "echo >$path"; done | xargs
        echo $(try /noexec/true) $(try /exec/true); options /noexec; echo more >>/writable'
    run -0 runcell run "$ID"
    local inner=no # In a VM, a mount inside a bind has the bind's restrictions too.
    [[ $WAY != host ]] || inner=yes
    same "$output" single single nested "[] true" "no no $inner no" "no yes" rw,nosuid,nodev,noexec,noatime
    same "$(<file)" single more
    [ ! -e rootfs/scratch/deep ]
    nothing_is_left
}

@test "a bind with options has only those, but keeps its source's access times; one without keeps all" {
    mkdir source
    mount -t tmpfs -o nosuid,noatime source source
    bind source /plain bind
    bind source /replaced bind nodev
    bind source /cleared bind atime
    bind source "$BUNDLE/rootfs/timed" bind nodiratime # As in runc, this destination is /timed.
    workload "$TOOLS"'for path in /plain /replaced /cleared /timed; do options $path; done'
    run -0 runcell run "$ID"
    same "$output" rw,nosuid,noatime rw,nodev,noatime rw,noatime rw,nodiratime,relatime
}

@test "the root, and a mount inside a bind, keep their nosuid, nodev and noexec" {
    mount --bind -o nosuid,nodev rootfs rootfs
    mkdir -p nest/inner plain
    mount -t tmpfs -o noexec inner nest/inner
    cp rootfs/bin/busybox nest/inner/true
    cp rootfs/bin/busybox nest/true
    mknod rootfs/null c 1 3
    mknod plain/null c 1 3
    bind nest /nest rbind
    bind plain /plain bind
    workload "$TOOLS"'echo $(try "cat /null") $(try "cat /plain/null") $(try /nest/inner/true) $(try /nest/true)
        options / | grep -o "nosuid,nodev"'
    run -0 runcell run "$ID"
    same "$output" "no yes no yes" nosuid,nodev
    umount nest/inner rootfs
}

@test "a tmpfs has its options, takes the mode of what it covers, and can start as a copy" {
    mkdir -m 710 rootfs/covered
    mkdir -p rootfs/copied/folder
    echo old >rootfs/copied/folder/file
    chown 7:8 rootfs/copied/folder/file
    chmod 646 rootfs/copied/folder/file
    ln -s folder/file rootfs/copied/link
    tmpfs /small size=64k mode=700 noexec
    tmpfs /covered
    tmpfs /absent/before
    tmpfs /copied tmpcopyup
    tmpfs /sealed ro
    workload "$TOOLS"'stat -c %a /small /covered /absent/before | xargs; options /small; options /sealed
        try "dd if=/dev/zero of=/small/file bs=1k count=65"
        stat -Lc "%a %u %g" /copied/link; cat /copied/link; echo new >/copied/link'
    run -0 runcell run "$ID"
    same "$output" "700 710 1777" rw,noexec,relatime ro,relatime no "646 7 8" old
    same "$(<rootfs/copied/folder/file)" old
}

@test "a read-only root, read-only paths and masks hold, and missing ones are passed over" {
    mkdir -p data/{fixed,hidden}
    echo secret | tee data/hidden/file data/key >rootfs/etc/key
    workload "$TOOLS"'echo "[$(cat /data/key /etc/key /proc/timer_list; ls /data/hidden)]"
        for path in /tmp/a /data/fixed/a /data/hidden/a /proc/sys/kernel/shmmni /data/a /dev/shm/a; do
            try "echo 1 >$path"
        done | xargs' '.root.readonly = true | .linux.readonlyPaths += ["/data/fixed", "/missing"]
        | .linux.maskedPaths += ["/data/hidden", "/data/key", "/etc/key", "/missing/too"]'
    run -0 runcell run "$ID"
    same "$output" "[]" "no no no no yes yes"
}

@test "a link in the image leads a mount to a place in the image, never out of it" {
    mkdir outside
    echo bound >file
    ln -s "$BUNDLE/outside" rootfs/absolute
    ln -s ../../../outside/file rootfs/etc/climbing
    bind file /absolute/file bind
    bind file /etc/climbing bind
    workload "cat $BUNDLE/outside/file /outside/file"
    run -0 runcell run "$ID"
    same "$output" bound bound
    same "$(ls -A outside)" ""

    rmdir rootfs/proc
    ln -s /tmp rootfs/proc
    refuses . "proc must be mounted on ordinary directory"
}

@test "a mount that the host makes later reaches a slave bind, and not a private one" {
    mkdir shared
    mount -t tmpfs --make-shared shared shared
    mkdir shared/late
    bind shared /slave rbind rslave
    bind shared /private rbind rprivate
    workload 'cat /slave/late/file; echo "[$(ls /private/late)]"; awk "\$5 == \"/\" {print \$7}" /proc/self/mountinfo' \
        '.linux.rootfsPropagation = "unbindable"'
    create "$ID"
    mount -t tmpfs late shared/late
    echo arrived >shared/late/file
    runcell start "$ID"
    runcell wait "$ID"
    same "$(<"$ID.out")" arrived "[]" unbindable
}

@test "a mount that the workload makes in a shared bind reaches the host, unless it is in a VM" {
    mkdir shared
    mount -t tmpfs --make-shared shared shared
    mkdir shared/made
    bind shared /shared rbind rshared
    workload 'mount -t tmpfs made /shared/made && echo out >/shared/made/file' \
        "$(with_capabilities SYS_ADMIN)"' | .linux.rootfsPropagation = "rshared"'
    runcell run "$ID"
    same "$(ls shared/made)" "$([[ $WAY != host ]] || echo file)"
    nothing_is_left
}

@test "an id-mapped bind shifts owners both ways" {
    mkdir mapped
    mount -t tmpfs mapped mapped
    touch mapped/old
    chown 1:2 mapped/old
    edit_config '[{containerID: 0, hostID: 1000, size: 10}] as $map | .process.user = {uid: 1003, gid: 1004}
        | .mounts += [{source: "mapped", destination: "/mapped", options: ["bind", "idmap"], uidMappings: $map, gidMappings: $map}]'
    workload 'stat -c %u:%g /mapped/old; touch /mapped/new'
    run runcell run "$ID"
    [[ $output != *"map ids: invalid argument" ]] || skip "this kernel cannot id-map a tmpfs"
    same "$status $output" "0 1001:1002"
    same "$(stat -c %u:%g mapped/new)" 3:4
}

@test "/dev has the standard devices and the config's, and its rules decide which can be opened" {
    workload "$TOOLS"'ls /dev | xargs; stat -c "%F %t:%T %a %u:%g" /dev/sub/nothing /dev/pipe
        head -c3 /dev/zero | wc -c; try "echo >/dev/sub/nothing"; try "echo >/dev/full"
        echo $(try "true </dev/fuse") $(try "true >/dev/fuse")' '
        .linux.devices = [{path: "/dev/sub/nothing", type: "c", major: 1, minor: 3, fileMode: 438, uid: 5, gid: 6},
            {path: "/dev/pipe", type: "p", fileMode: 384}, {path: "/dev/fuse", type: "c", major: 10, minor: 229}]
        | .linux.resources.devices += [{allow: true, type: "c", major: 10, minor: 229, access: "r"}]'
    [[ $WAY != host ]] || grep -qw fuse /proc/misc || skip "this kernel has no FUSE device to open"
    run -0 runcell run "$ID"
    same "$output" "core fd full fuse mqueue null pipe ptmx pts random shm stderr stdin stdout sub tty urandom zero" \
        "character special file 1:3 666 5:6" "fifo 0:0 600 0:0" 3 yes no "yes no"
}

@test "--no-pivot gives the same root, and no way to a /proc without its masks" {
    touch rootfs/marker
    mkdir elsewhere
    mount -t proc proc elsewhere
    workload "$TOOLS"'ls /../marker; try "unshare -mrpf true"; try "unshare -mrpf mount -t proc proc /tmp"' \
        "$(with_capabilities SETFCAP)"
    run -0 runcell run --no-pivot "$ID"
    same "$output" /../marker yes no
}

@test "a shared root is no slave of the mount that it lies on" {
    mount --bind --make-shared rootfs rootfs
    workload 'awk "\$5 == \"/\"" /proc/self/mountinfo | grep -oE "shared|master"' '.linux.rootfsPropagation = "shared"'
    run -0 runcell run "$ID"
    umount rootfs
    same "$output" shared
}

@test "--no-pivot with a shared root unmounts nothing of the host's" {
    only_on host
    mkdir shared
    mount -t tmpfs --make-shared shared shared
    mkdir shared/{proc,made}
    mount -t proc proc shared/proc
    bind shared /shared rbind rshared
    workload 'mount -t tmpfs made /shared/made' "$(with_capabilities SYS_ADMIN)"' | .linux.rootfsPropagation = "rshared"'
    runcell run --no-pivot "$ID"
    mountpoint shared/proc
    mountpoint shared/made
}

@test "a mount that cannot be made is named, with the cause" {
    refuses '.mounts += [{source: "absent", destination: "/a", options: ["bind"]}]' \
        "mounts[8] at /a: open $BUNDLE/absent: no such file or directory"
    refuses '.mounts += [{source: "data", destination: "/bin/busybox", options: ["bind"]}]' "not a directory"
    refuses '.mounts += [{source: "data", destination: "/a", options: ["bind", "readonly"]}]' \
        'mounts[8].options: "readonly" is not an option of a bind mount'
    refuses '.mounts += [{type: "nosuchfs", destination: "/a"}]' "mounts[8] at /a: mount nosuchfs: no such device"
    refuses '.mounts += [{type: "tmpfs", destination: "/a", options: ["size=big"]}]' 'with the options "size=big'
    refuses '.mounts += [{type: "tmpfs", destination: "/proc/sys"}]' "mounts[8] at /proc/sys: it is inside /proc"
    nothing_is_left
}

@test "a VM refuses the host's devices and kernel file systems by name" {
    only_in_vm
    refuses '.linux.devices = [{path: "/dev/loop0", type: "b", major: 7, minor: 0}]' \
        "linux.devices[0]: /dev/loop0 is a device of the host's"
    mknod device c 1 11
    refuses '.mounts += [{source: "device", destination: "/a", options: ["bind"]}]' "mounts[8]: $BUNDLE/device is a device"
    refuses '.mounts += [{source: "/proc/self", destination: "/a", options: ["bind"]}]' \
        "mounts[8]: /proc/self belongs to the host's kernel"
    mkdir /run/queues
    mount -t mqueue queues /run/queues
    refuses '.mounts += [{source: "/run/queues", destination: "/a", options: ["bind"]}]' "/run/queues belongs to the host's kernel"
    refuses '.linux.resources.memory.disableOOMKiller = true' "linux.resources.memory.disableOOMKiller: "
}
