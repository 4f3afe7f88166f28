#!/usr/bin/env bats
# inotify in a container reports what it would under runc. The host executor shows that these are the right answers.

load helpers

watch() {
    add_program files_watch
    workload "exec files_watch $*"
    launch "$ID"
    eventually has_printed ready
}

saw() {
    mkdir data/end
    eventually has_status stopped
    same "$(cat "$ID.out")" ready "$@"
}

CHANGES='echo text >data/new; mv data/new data/one/moved; chmod 600 data/one/moved; rm data/one/moved; mkdir data/two'
EVENTS=("create data/new" "modify data/new" "close data/new" "from data/new" "to data/one/moved paired"
    "attrib data/one/moved" "delete data/one/moved" "create data/two folder")

@test "the host's changes are reported in order, with renames paired" {
    mkdir data/one
    watch data data/one
    sh -c "$CHANGES"
    saw "${EVENTS[@]}"
}

@test "the container's own changes are reported once" {
    mkdir data/one
    watch data data/one
    runcell exec "$ID" sh -c "$CHANGES"
    saw "${EVENTS[@]}"
}

@test "the host's changes under a stage are reported, but for those that the stage covers" {
    only_in_vm
    mkdir data/one
    echo old | tee data/{edited,deleted}
    edit_config '.mounts[-1].options += ["staged"]'
    RUNCELL+=(--records records)
    watch data data/one
    runcell exec "$ID" sh -c 'echo own >>data/edited; rm data/deleted'
    echo new | tee data/{edited,deleted}
    sh -c "$CHANGES"
    saw {modify,close}" data/edited" "delete data/deleted" "${EVENTS[@]}"
}

@test "a watch ends when the host replaces its file or removes its folder" {
    mkdir -p rootfs/tree/folder
    echo old | tee rootfs/tree/{file,draft}
    watch data tree/file tree/folder
    echo more >>rootfs/tree/file
    mv rootfs/tree/{draft,file}
    eventually has_printed "ignored tree/file"
    rmdir rootfs/tree/folder
    eventually has_printed "ignored tree/folder"
    mkdir data/end
    eventually has_status stopped
    same "$(grep -v attrib "$ID.out")" ready {modify,close,gone,ignored}" tree/file/" {gone,ignored}" tree/folder/"
}

@test "a clone's watches go on, after an overflow for what they may have missed" {
    only_on kvm
    watch data
    runcell checkpoint --image-path image "$ID"
    runcell restore --detach --image-path image "$ID" </dev/null &>"$ID.out"
    eventually has_printed overflow
    mkdir data/{later,end}
    eventually has_status stopped
    same "$(cat "$ID.out")" "overflow /" "create data/later folder"
}
