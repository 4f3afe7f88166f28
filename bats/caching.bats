#!/usr/bin/env bats
# A guest caches the host's files, and yet sees each change as soon as it could know of it.
# shellcheck disable=SC2016 # The scripts are for the container's shell.

load helpers

# model SEED FOLDER VIEW: the container has FOLDER as VIEW, and again as /twin.
model() {
    add_program files_model
    mkdir -p "$2"
    workload "exec files_model serve $3 /twin" ".mounts += [{source: \"$PWD/$2\", destination: \"/twin\", options: [\"bind\"]}]"
    "$FIXTURES/bin/files_model" drive "$1" "${STEPS:-100}" "$2" "${RUNCELL[@]}" run "$ID" 3>&-
}

# requests KIND: how many the monitor served, as ./log has it.
requests() { grep -oP "file requests served:.*\\b$1=\\K[0-9]+" log; }

# Runs the container until it prints "ready". What is written to ./input is its input.
launch_with_input() {
    mkfifo input
    runcell --log log run --detach "$ID" <>input &>"$ID.out" || { cat "$ID.out" && false; }
    eventually has_printed ready
}

@test "random changes by the host and the container are seen at once in a bind mount" {
    model "${SEED:-1}" data/model /data/model
}

@test "random changes by the host and the container are seen at once in the root" {
    model "${SEED:-2}" rootfs/model /model
}

@test "random changes by the host and the container are seen at once in a root on overlayfs" {
    only_on software
    printf '%s\n' 6.6 "$(uname -r)" | sort --version-sort --check=quiet || skip "fanotify cannot watch overlayfs here"
    use_debian_root
    model "${SEED:-3}" debian/model /model
}

@test "random changes by the host are seen at once under a stage" {
    only_in_vm
    needs_root
    add_program files_model
    mkdir data/model
    workload 'exec files_model serve /data/model' '.mounts[-1].options += ["staged"]'
    "$FIXTURES/bin/files_model" drive-host "${SEED:-4}" "${STEPS:-100}" data/model "${RUNCELL[@]}" --records records run "$ID" 3>&-
}

@test "a stage's own changes and the host's are seen side by side" {
    only_in_vm
    needs_root
    mkdir data/folder
    echo old | tee data/folder/{edited,moved,replaced}
    workload 'cd data/folder; cat * ../made/* 2>&1; exec 5<replaced; mkdir ../made; ls ../made; echo own >edited; mv moved own
        echo ready; read -r go; grep . * ../made/*; cat <&5' '.mounts[-1].options += ["staged"]'
    RUNCELL+=(--records records)
    launch_with_input
    mkdir data/made
    echo new | tee data/{draft,made/file} data/folder/{added,edited,moved}
    mv data/draft data/folder/replaced
    echo go >input
    eventually has_status stopped
    same "$(sed 1,/ready/d "$ID.out")" added:new edited:own own:old replaced:new ../made/file:new old
}

@test "a second reading of a bind mount or a stage asks the host nothing" {
    only_in_vm
    mkdir data/folder
    for file in data/folder/{1..20}; do echo text >"$file"; done
    workload 'for round in 1 2 3 4 5; do cat $(yes "/data/folder/* /data/missing" | head -20) 2>/dev/null | wc -l; done | uniq'
    for _ in bind stage; do
        rm -f log
        run -0 runcell --log log --records records run "$ID"
        same "$output" 400
        # Uncached, each kind would take two thousand more. In the lab, a few may outlast their lifetime. Most reads are of busybox.
        (($(requests lookup) < 60 && $(requests open) < 100 && $(requests read) < 120))
        edit_config '.mounts[-1].options += ["staged"]'
    done
}

@test "a listing answers for the names that it lacks, until the host adds one" {
    only_in_vm
    touch data/file
    workload 'ls data; for name in $(seq 100); do [ ! -e data/$name ] || echo $name; done; echo ready; read -r go; ls data/1 data/new'
    launch_with_input
    touch data/{1,new}
    echo go >input
    eventually has_status stopped
    same "$(cat "$ID.out")" file ready data/1 data/new
    (($(requests lookup) < 60))
}

@test "a loop that only polls sees a new file, a write through another link, and a write through a mapping" {
    echo old | tee data/linked data/mapped
    ln data/linked elsewhere
    workload 'look() { read -r line <$1 && [ "$line" = new ]; }
        look data/linked; look data/mapped; [ -e data/made ]; echo ready
        until [ -e data/made ]; do :; done; echo made
        until look data/linked; do :; done; echo linked
        until look data/mapped; do :; done; echo mapped'
    launch "$ID"
    eventually has_printed ready
    export PATIENCE=20 # Less than an answer's lifetime.
    touch data/made
    eventually has_printed made
    echo new 1<>elsewhere
    eventually has_printed linked
    "$FIXTURES/bin/files_model" scribble data/mapped new 3>&- &
    eventually has_printed mapped
    kill $!
}

@test "a mount that the host makes later is seen at once" {
    needs_root
    mkdir data/later
    mount --bind --make-shared data data
    workload 'ls data/later; echo ready; read -r go; ls data/later' '(.mounts[] | select(.destination == "/data")).options += ["rslave"]'
    launch_with_input
    mount -t tmpfs tmpfs data/later
    touch data/later/new
    echo go >input
    eventually has_status stopped
    umount --recursive data
    same "$(cat "$ID.out")" ready new
}

@test "changes are seen after more of them than the host can queue" {
    only_on software
    mkdir data/many
    (cd data/many && seq 17000 | xargs touch)
    echo old >data/file
    workload 'cat data/file; ls data/many | wc -l; cat data/file; echo ready; read -r go; cat data/file; stat -c %s data/many/1 data/many/17000'
    launch_with_input
    runcell pause "$ID"
    (cd data/many && seq 17000 | xargs truncate --size 1)
    echo new >data/file
    runcell resume "$ID"
    echo go >input
    eventually has_status stopped
    same "$(cat "$ID.out")" old 17000 old ready new 1 1
}

@test "a file system that cannot be watched is not cached" {
    only_in_vm
    needs_root
    mount -t ramfs ramfs data
    echo old >data/file
    workload 'cat data/file; echo ready; read -r go; cat data/file; for round in $(seq 20); do read -r line <data/file; done'
    launch_with_input
    echo new >data/file
    echo go >input
    eventually has_status stopped
    umount data
    same "$(cat "$ID.out")" old ready new
    (($(requests read) > 20))
}
