#!/usr/bin/env bats
# Files: the root and bind mounts behave as a disk does. test/programs/files_* hold the finer checks.
# shellcheck disable=SC2016 # The scripts are for the container's shell.

load helpers

LIKE_DOCKER=$(with_capabilities CHOWN DAC_OVERRIDE FOWNER FSETID MKNOD NET_RAW SETFCAP SETGID SETUID)
LIKE_DOCKER+=' | .process.noNewPrivileges = false | del(.process.capabilities.ambient)'

# add_bind SOURCE DESTINATION
add_bind() {
    edit_config --arg source "$PWD/$1" --arg destination "$2" \
        '.mounts += [{$source, $destination, type: "bind", options: ["rbind"]}]'
}

# mount_disk FOLDER: a small ext4 in FOLDER.image.
mount_disk() {
    truncate --size 16M "$1.image"
    mkfs.ext4 -q -b 4096 -O ^has_journal -E lazy_itable_init=0 -e continue "$1.image"
    mkdir -p "$1"
    mount -o loop "$1.image" "$1" || skip "this host has no loop device or no ext4"
}

on_host() { "$FIXTURES/bin/files_locks" "$@"; }

@test "owners, permissions, attributes, links and renames follow a disk's rules" {
    add_program files_rules
    workload 'files_rules /tmp /data' "$LIKE_DOCKER"
    run -0 runcell run "$ID"
    same "$(stat -c '%u:%g %a' {rootfs/tmp,data}/{owners/file,groups/team/folder})" \
        "1000:1001 640" "1000:1002 2755" "1000:1001 640" "1000:1002 2755"
}

@test "a stage follows those rules too" {
    add_program files_rules
    workload 'files_rules --staged /data' "$LIKE_DOCKER"' | .mounts[-1].options += ["staged"]'
    run -0 runcell --records records run "$ID"
    same "$(ls data)" ""
}

@test "mappings, unnamed files, holes and appends keep a file's contents straight" {
    add_program files_data
    workload 'files_data check /tmp /data'
    run -0 runcell run "$ID"
    same "$(cut -c -4 {rootfs/tmp,data}/mappings/file)" 'pc!.' 'pc!.'
    cmp {rootfs/tmp,data}/mixed-access/file
}

@test "locks follow the usual rules among a container's processes" {
    add_program files_locks
    workload 'files_locks check /tmp /data'
    run -0 runcell run "$ID"
}

@test "locks hold against the host and another container, and a waiter gets them when their holder dies" {
    add_program files_locks
    touch data/file
    mkdir data/folder
    local locks=("flock data/file" "posix data/file" "flock data/folder") lock
    workload 'for lock in "flock data/file" "posix data/file" "flock data/folder"; do
        files_locks hold $lock &
    done; wait'
    launch "$ID"
    eventually has_got 3 "$ID"
    for lock in "${locks[@]}"; do
        # shellcheck disable=SC2086 # It is two words.
        same "$(on_host try $lock)" busy
    done

    # These waits must leave the container free to use its files.
    workload 'files_locks hold flock data/file & files_locks hold posix data/file &
        files_locks give-up flock data/file; files_locks give-up posix data/file
        echo unstalled >data/note; cat data/note; wait'
    launch "$ID-waiter"
    eventually has_printed unstalled "$ID-waiter"
    same "$(cat "$ID-waiter.out")" interrupted interrupted unstalled

    runcell kill "$ID" KILL
    eventually has_got 2 "$ID-waiter"
    runcell delete --force "$ID-waiter"
    same "$(on_host try flock data/file && on_host try posix data/file)" got got
}

has_got() { [[ $(grep -c got "$2.out") == "$1" ]]; }

@test "the host's locks hold against a container" {
    add_program files_locks
    touch data/file rootfs/file
    workload 'files_locks try flock file; files_locks try posix data/file; files_locks try flock data/file'
    mkfifo answer
    "$FIXTURES/bin/files_locks" hold posix data/file >answer 3>&- &
    local holder=$!
    read -r <answer
    run flock rootfs/file "${RUNCELL[@]}" run "$ID"
    kill "$holder"
    same "$output" busy busy got
}

@test "a mapping that is used under a lock is shared with the host" {
    add_program files_locks
    truncate --size 1 {data,rootfs}/count
    { on_host odd flock rootfs/count && on_host odd posix data/count; } 3>&- &
    local partner=$!
    workload 'files_locks even flock /count && files_locks even posix /data/count'
    run -0 runcell run "$ID"
    wait "$partner"
    same "$(cat {data,rootfs}/count | od -An -td1 | xargs)" "10 10"
}

@test "every kind of sync reaches the disk, and a broken or full disk is reported" {
    add_program files_data
    local ways=(fsync fdatasync msync O_SYNC O_DSYNC syncfs) way
    mount_disk broken
    for way in "${ways[@]}"; do head -c 4096 /dev/zero | tee "data/$way" >"broken/$way"; done
    sync --file-system broken
    # From here on, writes succeed in the host's cache and fail on the way to the disk.
    truncate --size 0 broken.image
    losetup --set-capacity "$(findmnt --noheadings --output SOURCE broken)"
    mkdir full
    mount -t tmpfs -o size=8k tmpfs full
    add_bind broken /broken
    add_bind full /full

    workload 'for way in '"${ways[*]}"'; do
        echo $way $(files_data sync $way /data/$way) $(files_data sync $way /broken/$way)
    done; dd if=/dev/zero of=/full/file bs=4096 count=3 2>&1 | head -1; df /full | awk "/full/ { print \$2, \$4 }"'
    run -0 runcell run "$ID"
    umount broken
    same "$output" "${ways[@]/%/ synced EIO}" "dd: error writing '/full/file': No space left on device" "8 0"
}

# bats test_tags=hosts
@test "the host's changes show at once in a bind mount and in the root" {
    echo old | tee {data,rootfs}/{same-size,removed,replaced,grown} single
    add_bind single /single
    workload 'exec 4<data/grown; cat - <&4 >/dev/null
        look() { cat $1/same-size $1/removed $1/replaced $1/made 2>/dev/null | xargs; ls $1 | grep -c made; }
        look data; look .; cat single; echo ready; read go
        look data; cat - single <&4
        look .'
    mkfifo input
    runcell run --detach "$ID" <>input &>"$ID.out" || { cat "$ID.out" && false; }
    eventually has_printed ready
    for tree in data rootfs; do
        touch --reference $tree/same-size stamp
        echo new | tee $tree/{same-size,draft,made}
        touch --reference stamp $tree/same-size
        mv $tree/draft $tree/replaced
        rm $tree/removed
    done
    echo more >>data/grown
    echo rewritten >single
    echo go >input
    eventually has_status stopped
    same "$(cat "$ID.out")" "old old old" 0 "old old old" 0 old ready "new new new" 1 more rewritten "new new new" 1
}

@test "a file that the host keeps replacing can always be read" {
    echo whole >data/file
    while [[ ! -e data/done ]]; do
        echo whole >data/draft
        mv data/draft data/file
    done 3>&- &
    workload 'for try in $(seq 100); do read line <data/file; echo $line; done 2>&1 | uniq'
    run runcell run "$ID"
    touch data/done
    wait $!
    same "$output" whole
}

@test "files of different host file systems never share a device and inode number" {
    local layer
    for layer in one two data/three data/four; do
        mkdir $layer
        mount -t tmpfs tmpfs $layer
        touch "$layer/${layer#*/}"
    done
    mkdir layers
    mount -t overlay -o xino=off,lowerdir=one:two overlay layers
    same "$(stat -c %i one/one)" "$(stat -c %i two/two)"
    add_bind layers /layers
    add_bind data/three/three /three
    add_bind two/two /two
    workload 'stat -c %d:%i /layers/* /data/*/* | sort -u | wc -l; stat -c %d:%i /two /three | sort -u | wc -l'
    run -0 runcell run "$ID"
    same "$output" 4 2
}

@test "a file that several mounts show is one file" {
    mkdir data/folder rootfs/folder
    echo precious | tee {data,rootfs}/folder/file
    add_bind data/folder /twin
    add_bind data/folder/file /single
    add_bind rootfs/folder /of-root
    workload 'for pair in "/data/folder/file /twin/file" "/twin/file /single" "/of-root/file /folder/file"; do
            stat -c %d:%i $pair | uniq | wc -l; cp $pair 2>/dev/null
        done
        test /single -ef /folder/file || echo distinct
        device=$(stat -c %d /twin); minor=$((device >> 12 & ~255 | device & 255))
        grep -cm1 " $((device >> 8 & 4095)):$minor .* /twin " /proc/self/mountinfo'
    run -0 runcell run "$ID"
    same "$(cat {data,rootfs}/folder/file)" precious precious
    same "$output" 1 1 1 distinct 1
}

@test "what the host changes in the root is there for the very next exec or signal" {
    echo 0 >rootfs/changed
    workload 'look() { cat /new$1 /changed 2>&1 | xargs; }; trap "look 3" USR1
        echo ready; while :; do for file in /new1 /new2 /new3 /changed; do read line <$file; done 2>/dev/null; done'
    launch "$ID"
    eventually has_printed ready
    touch --reference rootfs/changed stamp
    change() {
        echo "$1" | tee "rootfs/new$1" >rootfs/changed
        touch --reference stamp rootfs/changed
    }
    for round in 1 2; do
        change $round
        same "$(runcell exec "$ID" cat /new$round /changed)" $round $round
    done
    change 3
    runcell kill "$ID" USR1
    eventually has_printed '[0-9]$'
    same "$(cat "$ID.out")" ready "3 3"
}

@test "a tree and its readers need few descriptors" {
    mkdir -p {data,rootfs/tree}/{1..10}
    touch {data,rootfs/tree}/{1..10}/{1..15}
    workload 'find /data /tree -type f | xargs cat && find /data /tree -type f | wc -l
        for fd in $(seq 10 199); do eval "exec $fd</bin/busybox"; done; echo opened' 'del(.process.rlimits)'
    [[ $WAY == host ]] || with_few_descriptors 128
    run -0 runcell run "$ID"
    same "$output" 300 opened
}

@test "a process can open nearly as many files as a limit that runcell cannot raise, in a bind and in a stage" {
    with_few_descriptors 1024
    workload 'for fd in $(seq 10 929); do eval "exec $fd<>/data/$fd"; done; echo opened'
    same "$(runcell run "$ID")" opened
    edit_config '.mounts[-1].options += ["staged"]'
    rm data/*
    same "$(runcell --records records run "$ID")" opened
}

@test "git, sqlite and dpkg work on an overlayfs root" {
    use_debian_root
    mkdir -p package/DEBIAN package/usr/bin
    printf '%s\n' "Package: greeter" "Version: 1" "Architecture: all" "Maintainer: runcell" \
        "Description: prints a greeting" >package/DEBIAN/control
    install -m 4755 <(printf '#!/bin/sh\necho greetings\n') package/usr/bin/greeter
    ln package/usr/bin/{greeter,twin}
    dpkg-deb --root-owner-group -Znone --build package data/greeter.deb
    workload 'set -e
        dpkg -i /data/greeter.deb >/dev/null; twin; stat -c "%a %h" /usr/bin/greeter

        git init -q /repository; cd /repository; cp /etc/passwd .; git add .
        git -c user.name=runcell -c user.email=runcell@localhost commit -qm first
        git clone -q . /data/clone; echo >>passwd; git status --short

        for database in /database /data/database; do
            sqlite3 $database "pragma journal_mode = wal; create table t (n)" >/dev/null
            add="insert into t select value from generate_series(1, 500)"
            sqlite3 -cmd ".timeout 100000" $database "$add" & sqlite3 -cmd ".timeout 100000" $database "$add"
            wait $!
        done

        # These come from the lower layer.
        exec 4</etc/issue; echo copied-up >/etc/issue; cat <&4; rm -r /etc/skel; test ! -e /etc/skel' "$LIKE_DOCKER"
    run -0 runcell run "$ID"
    same "$output" greetings "4755 2" " M passwd" copied-up

    in_root() { chroot debian "$@"; }
    cp -r data debian/copy
    in_root git -C /copy/clone fsck --strict
    same "$(in_root dpkg --verify greeter)" ""
    for database in /database /copy/database; do
        same "$(in_root sqlite3 $database 'pragma integrity_check; select count(*) from t')" ok 1000
    done
}
