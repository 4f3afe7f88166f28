#!/usr/bin/env bats
# shellcheck disable=SC2016 # Scripts are for the container's shell.
load helpers

setup() {
    [[ $BATS_TEST_DESCRIPTION == *"other ways"* ]] || only_on kvm
    make_bundle
    RUNCELL+=(--records "$BUNDLE/records")
    edit_config '.annotations["runcell.memory-mib"] = "128"'
    SERVERS=()
}

teardown() {
    remove_containers
    [[ ${#SERVERS[@]} -eq 0 ]] || kill "${SERVERS[@]}" 2>/dev/null || true
    [[ -z ${HUGE_PAGES:-} ]] || echo "$HUGE_PAGES" >/proc/sys/vm/nr_hugepages
}

# begin [FLAG...]: runs the workload until it says "ready". What is written to $keys is its input.
begin() {
    mkfifo keys
    exec {keys}<>keys
    runcell run --detach "$@" "$ID" <keys >"$ID.out" 2>"$ID.err" 3>&- || { cat "$ID.err" && false; }
    eventually has_printed ready
}

# clone NAME INPUT [FLAG...]: leaves it running, with its output in NAME.out.
clone() { runcell restore --detach "${@:3}" "$1" <<<"$2" &>"$1.out" 3>&- || { cat "$1.out" && false; }; }

# serve_on_host SOCKET
serve_on_host() {
    add_program netcheck
    "$FIXTURES/bin/netcheck" serve "unix:$1" &>agent.out 3>&- &
    SERVERS+=($!)
    eventually has_printed ready agent
}

is_refused() {
    run -1 runcell restore "${@:2}" "$ID-refused" </dev/null
    contains "$output" "$1"
    [ ! -e "$STATE/$ID-refused" ]
}

# Only a lab's pool is ours to change. Any other host must have the pages already.
have_huge_pages() {
    if [[ -n ${RUNCELL_IN_LAB:-} ]]; then
        HUGE_PAGES=$(</proc/sys/vm/nr_hugepages)
        echo "$1" >/proc/sys/vm/nr_hugepages
    fi
    (($(awk '/^HugePages_Free/ { print $2 }' /proc/meminfo) >= $1)) || skip "it needs $1 free huge pages"
}

damage_memory() {
    local size
    size=$(stat --format %s checkpoint/runcell.image)
    head -c 4M /dev/urandom | dd of=checkpoint/runcell.image bs=1M seek=$((size / 2)) oflag=seek_bytes conv=notrunc status=none
}

COUNTER='count=0; exec 3</etc/lines; while [ $count -lt 5 ]; do count=$((count + 1)); read -r _ <&3; done; echo ready
    read -r name; count=$((count + 1)); read -r line <&3; read -r boot </proc/sys/kernel/random/boot_id
    echo "$name $count $line $(head -c 16 /dev/urandom | xxd -p) $boot"; exit 7'

ten_clones_go_on() {
    seq 9 >rootfs/etc/lines
    workload "$COUNTER"
    begin
    runcell checkpoint "$ID"
    nothing_is_left
    for n in {1..10}; do
        run -7 runcell --log log restore --memory "$1" "$ID-$n" <<<"clone$n"
        echo "$output" >>answers
    done
    same "$(cut -d' ' -f1-3 answers)" clone{1..10}\ 6\ 6
    same "$(cut -d' ' -f4 answers | sort -u | wc -l) $(cut -d' ' -f5 answers | sort -u | wc -l)" "10 10"
    same "$(<"$ID.out")" ready
    nothing_is_left
}

@test "ten clones from a mapped file count on, read on, and share no randomness" {
    ten_clones_go_on file
    same "$(stat --format %a checkpoint checkpoint/runcell.image)" 700 400
    (($(du --block-size 1 checkpoint/runcell.image | cut -f1) < 32 << 20))
}

@test "ten clones through userfaultfd do the same, and the later ones have pages prefetched" {
    ten_clones_go_on uffd
    grep -q 'onDemand=[1-9][0-9]* prefetched=0 ' log
    grep -q 'prefetched=[1-9]' log
}

@test "ten clones in huge pages do the same, and a host with none says so" {
    have_huge_pages 64
    ten_clones_go_on uffd-2m
    [[ -n ${RUNCELL_IN_LAB:-} ]] || return 0
    have_huge_pages 0
    is_refused "raise vm.nr_hugepages" --memory uffd-2m
}

@test "offsets, mappings, locks, numbers and deleted files survive, in a copy of the files too" {
    add_program keepsakes
    workload 'exec keepsakes' '.process.cwd = "/data"'
    begin
    runcell checkpoint --leave-running --file-locks "$ID"
    same "$(<data/mapped)" a...
    is_refused "another process has locked it"
    mkdir copy
    cp -a config.json rootfs data copy/

    clone "$ID-copy" go --bundle copy
    run -0 runcell wait "$ID-copy"
    same "$(<"$ID-copy.out")" "intact clone"
    same "$(<copy/data/mapped) $(<data/mapped)" "ab.. a..."
    echo go >&"$keys"
    eventually has_printed "intact original"
}

@test "a clone holds its locks against the host, takes execs and signals, and can be checkpointed in turn" {
    add_program files_locks
    touch data/lock
    workload 'files_locks hold flock /data/lock | { read -r _; echo ready; } & trap "exit 9" TERM; while :; do sleep 600 & wait; done' '.annotations["runcell.cpus"] = "2"'
    begin
    runcell exec --detach "$ID" sleep 601 </dev/null &>/dev/null 3>&-
    runcell checkpoint "$ID"
    flock --nonblock data/lock true
    clone "$ID-1" "" --memory uffd
    run -1 flock --nonblock data/lock true
    run -0 runcell exec "$ID-1" ps -o args
    [[ $output == *"sleep 600"* && $output != *"sleep 601"* ]]
    runcell checkpoint --image-path second "$ID-1"

    clone "$ID-2" "" --image-path second --pid-file pid
    same "$(state_of pid "$ID-2")" "$(<pid)"
    runcell kill "$ID-2"
    run -9 runcell wait "$ID-2"
}

# bats test_tags=hosts
@test "a machine that has grown is cloned whole, and its clone grows on" {
    add_program touch-memory
    workload 'dd if=/dev/urandom of=/dev/shm/kept bs=1M count=40 2>/dev/null; md5sum /dev/shm/kept >/dev/sum; taskset 2 true
        echo ready; read -r _; md5sum -c /dev/sum; taskset 2 true && taskset 4 touch-memory 300 >/dev/null; nproc' \
        '.annotations = {"runcell.cpus": "3"}'
    begin
    runcell checkpoint "$ID"
    for memory in file uffd; do
        run -0 runcell restore --memory "$memory" "$ID" <<<go
        same "$output" "/dev/shm/kept: OK" 3
    done
}

@test "each clone has the stage as it was, for itself" {
    echo old >data/edited
    echo gone >data/deleted
    workload 'cd /data; rm deleted; mkdir -p a/b; echo before >a/b/log; ln -s edited link; ln a/b/log twin; echo x >nameless
        exec 3>>a/b/log 4<nameless; rm nameless; echo ready; read -r name; echo "$name" >&3; echo "$name" >edited
        cat a/b/log - <&4; stat -c %h twin' '.mounts[-1].options += ["staged"]'
    begin
    runcell checkpoint "$ID"
    runcell stage drop "$ID"
    for name in one two; do
        run -0 runcell restore "$ID-$name" <<<"$name"
        same "$output" before "$name" x 2
    done
    same "$(<data/edited) $(cd data && echo *)" "old deleted edited"
    runcell stage apply "$ID-one"
    same "$(cat data/link data/a/b/log; ls data)" one before one a edited link twin
}

@test "a clone has the time, and a hostname and machine id of its own" {
    echo 0123456789abcdef0123456789abcdef >rootfs/etc/machine-id
    workload 'echo ready; read -r _; date +%s; hostname; cat /etc/machine-id; echo trouble >&2'
    begin
    runcell checkpoint "$ID"
    sleep 3
    for name in one two; do
        edit_config ".hostname = \"$name\""
        before=$(date +%s)
        run -0 --separate-stderr runcell restore "$ID" <<<""
        ((lines[0] >= before))
        # shellcheck disable=SC2154 # run sets it.
        same "${lines[1]} $stderr" "$name trouble"
        echo "${lines[2]}" >>ids
    done
    same "$(cat ids rootfs/etc/machine-id | grep -Ex '[0-9a-f]{32}' | sort -u | wc -l)" 3
}

@test "a clone takes the new namespace's addresses, goes on listening, and reaches its bound sockets" {
    serve_on_host agent
    netcheck=$FIXTURES/bin/netcheck
    move_to() {
        ip netns add "$ID-$1"
        ip link add "to$1" up type veth peer name eth0 netns "$ID-$1"
        ip address add "192.0.$1.1/24" dev "to$1"
        ip -netns "$ID-$1" -batch - <<<"address add 192.0.$1.2/24 dev eth0"$'\nlink set eth0 up\nlink set lo up'
        edit_config "(.linux.namespaces[] | select(.type == \"network\")).path = \"/run/netns/$ID-$1\""
    }
    move_to 2
    workload 'netcheck serve tcp:0.0.0.0:80' '.mounts += [{destination: "/agent", source: "agent", options: ["bind"]}]'
    begin
    "$netcheck" call tcp:192.0.2.2:80
    runcell checkpoint "$ID"

    move_to 3
    clone "$ID" ""
    "$netcheck" call tcp:192.0.3.2:80 100000
    eventually nsenter "--net=/run/netns/$ID-3" "$netcheck" call tcp:127.0.0.1:80
    run -0 runcell exec "$ID" sh -c 'netcheck call unix:/agent >/dev/null && ip -o -4 address show eth0'
    [[ $output == *192.0.3.2* && $output != *192.0.2.2* ]]
    runcell delete --force "$ID"
    for n in 2 3; do ip netns delete "$ID-$n"; done
}

@test "a clone has its volume's FIFOs open, and its connections to the host have ended" {
    serve_on_host data/agent
    mkfifo data/fifo
    workload 'exec 5<>/data/fifo; echo unread >&5; echo ready; { netcheck hold unix:/data/agent 1; echo ended; } &
        read -r _; read -r _ <&5; echo emptied; read -r line <&5; wait; echo "$line"'
    begin
    eventually has_printed held
    run -1 runcell checkpoint "$ID"
    contains "$output" "the FIFO fifo holds unread data"
    echo >&"$keys"
    eventually has_printed emptied
    runcell checkpoint "$ID"
    clone "$ID" ""
    echo later >data/fifo
    eventually has_status stopped
    same "$(<"$ID.out")" ended later
}

@test "a terminal goes to the new console socket" {
    hold_console() {
        mkdir "$1"
        "$FIXTURES/bin/console-holder" "$1" <typed >"$1.out" 3>&- &
        eventually test -S "$1/console.sock"
    }
    mkfifo typed
    exec {typed}<>typed
    workload 'echo ready; read -r line; echo "got $line"; stty size' '.process.terminal = true'
    hold_console "$ID"
    begin --console-socket "$ID/console.sock"
    runcell checkpoint --shell-job "$ID"
    wait $!
    hold_console second
    edit_config '.process.consoleSize = {height: 20, width: 70}'
    clone "$ID-2" "" --console-socket second/console.sock
    echo hello >&"$typed"
    wait $!
    same "$(tr -d '\r' <second.out)" hello "got hello" "20 70"
}

@test "a busy workload loses and repeats nothing, and a paused one stays paused" {
    workload 'echo ready; n=0; while ! [ -e /data/stop ]; do n=$((n + 1)); echo $n; echo $n >/tmp/scratch; done; echo end'
    begin
    runcell pause "$ID"
    runcell checkpoint --leave-running "$ID"
    has_status paused
    runcell resume "$ID"
    runcell checkpoint "$ID"
    clone "$ID-2" ""
    eventually has_printed '[0-9]' "$ID-2"
    touch data/stop
    run -0 runcell wait "$ID-2"
    cat "$ID.out" "$ID-2.out" | sed '1d; $d' >numbers
    seq "$(wc -l <numbers)" | cmp - numbers
}

@test "an image that is damaged, cut short or unsuitable is refused with the cause" {
    echo data >rootfs/etc/held
    workload 'exec 3</etc/held; echo ready; read -r _; sleep 600'
    is_refused "there is no checkpoint"
    begin
    runcell checkpoint "$ID"
    cp config.json good.json
    cp -a checkpoint good
    size=$(stat --format %s good/runcell.image)
    restore_good() { cp good.json config.json && rm -r checkpoint && cp -a good checkpoint; }

    damage_memory
    for mode in file uffd; do is_refused "a page of its memory is wrong" --memory "$mode"; done
    # As if the disk had done it.
    stat --printf '%d %i %s %.9Z;' checkpoint/runcell.image | sed -E 's/\.0+([0-9])/.\1/' >checkpoint/runcell.checked
    is_refused "a page of its memory is wrong"
    is_refused "the checksum of the page at" --memory uffd
    restore_good
    printf X | dd of=checkpoint/runcell.image bs=1 seek=$((size - 500)) conv=notrunc status=none
    is_refused "the checksum of its index is wrong"
    truncate --size -1 checkpoint/runcell.image
    is_refused "cut short"
    printf '\77' | dd of=checkpoint/runcell.image bs=1 seek=8 conv=notrunc status=none
    is_refused "newer release"
    restore_good
    echo "{\"initrd\": \"$FIXTURES/bin/firmware/initrd\"}" >settings.json
    run -1 runcell --config settings.json restore "$ID"
    contains "$output" "other firmware"
    edit_config 'del(.mounts[-1])'
    is_refused "the checkpoint has a mount of the host's at /data"
    restore_good
    is_refused "--lazy-pages is not supported" --lazy-pages
    echo more >>rootfs/etc/held
    is_refused "the open file /etc/held: its size has changed"
    rm rootfs/etc/held
    is_refused "the open file /etc/held: it is no longer there"
    nothing_is_left
}

@test "a clone's memory stays in RAM, and a write to its image never reaches it" {
    workload 'echo ready; sleep 600'
    begin
    runcell checkpoint "$ID"
    clone "$ID" ""
    monitor=$(pgrep --exact runcell-monitor)
    same "$(find "/proc/$monitor/fd" -lname "$BUNDLE/checkpoint*")" ""
    grep -q '^VmLck:\s*[1-9]' "/proc/$monitor/status"
    exec {writer}>>checkpoint/runcell.image
    run -255 runcell wait "$ID"

    # With a writer about, a clone gets a copy.
    clone "$ID-2" "" {writer}>&-
    : >checkpoint/runcell.image
    same "$(runcell exec "$ID-2" echo alive)" alive
}

@test "the pager is confined, and its death ends the clone" {
    workload 'echo ready; sleep 600'
    begin
    runcell checkpoint "$ID"
    clone "$ID" "" --memory uffd
    pager=$(pgrep --exact runcell-pager)
    same "$(ls -A "/proc/$pager/root/")$(find "/proc/$pager/fd" "/proc/$(pgrep --exact runcell-monitor)/fd" -lname "$BUNDLE/checkpoint*")" ""
    same "$("$FIXTURES/bin/force-call" "$pager")" killed
    run -255 runcell wait "$ID"
}

@test "a checkpoint that fails or is killed leaves the container running, and no image" {
    workload 'echo ready; while read -r line; do echo "$line"; done'
    begin
    answers() { echo "$1" >&"$keys" && eventually has_printed "$1"; }
    mkdir small
    mount -t tmpfs -o size=4m small small
    run -1 runcell checkpoint --image-path small "$ID"
    contains "$output" "no space left"
    same "$(ls -A small)" ""
    umount small
    answers first
    run -153 prlimit --fsize=4000000 --core=0 "${RUNCELL[@]}" checkpoint "$ID"
    same "$(ls -A checkpoint)" ""
    answers second

    edit_config --arg path "/proc/$(state_of pid)/ns/net" '(.linux.namespaces[] | select(.type == "network")).path = $path'
    workload 'sleep 600'
    launch "$ID-member"
    for id in "$ID" "$ID-member"; do
        run -1 runcell checkpoint "$id"
        contains "$output" "a pod cannot be checkpointed"
    done
    answers third
}

@test "the manual's example runs" {
    workload 'echo ready; exec sleep 600'
    launch web
    eventually has_printed ready web
    eval "$(example docs/checkpoints.md "runcell restore")" </dev/null &>out 3>&-
    same "$(runcell list --format json | jq --raw-output '.[] | "\(.id) \(.status)"')" "web-"{1,2}" running"
}

@test "the other ways refuse, and a container must have been started" {
    workload 'sleep 600'
    create "$ID"
    run -1 runcell checkpoint "$ID"
    contains "$output" "only one that has been started"
    [[ $WAY != kvm ]] || return 0
    runcell start "$ID"
    run -1 runcell checkpoint "$ID"
    contains "$output" "has no checkpoints"
    has_status running
    is_refused "has no checkpoints"
}
