#!/usr/bin/env bats
# shellcheck disable=SC2016 # Scripts are for the container's shell.
load helpers
load try

setup() { enter_project; }

# Seconds in which a shell is sure to have started, on a busy machine.
case $WAY in
host) DEADLINE=3 ;;
software) DEADLINE=12 ;;
kvm) DEADLINE=30 ;;
esac

@test "try runs a command here, passes on its status, says what changed, and leaves the folder and the system alone" {
    before=$(stamps_of .)
    run -3 attempt 'pwd; cat kept; echo three >>src/edited; rm src/deleted; echo new >added
        echo thrown >/usr/bin/runcell-was-here && cat /usr/bin/runcell-was-here; uname -r; exit 3'
    same "$(head -3 <<<"$output")" "$PROJECT" kept thrown
    if [[ $WAY == host ]]; then same "${lines[3]}" "$(uname -r)"; else [[ ${lines[3]} != "$(uname -r)" ]]; fi
    contains "$(<../summary)" "1 added, 1 modified, 1 deleted"
    same "$(stamps_of .)" "$before"
    [ ! -e /usr/bin/runcell-was-here ]
    same "$(grep "$BUNDLE" /proc/self/mountinfo)" ""
    nothing_is_left
}

@test "the root has the system and what is public in /etc, but no home, /run, secret variable or folder of runcell's" {
    [[ -s /etc/shadow ]]
    touch /run/marker
    mkdir records
    hand_over
    ln -s project/records "$RECORDS"
    export SECRET=hidden PASSED=shown
    run -0 attempt --env PASSED --env GIVEN=too 'ls -A /run /root /home | grep -v ":\|^$"; ls -A ~; ls /etc/passwd /etc/shadow '"$STATE"' records 2>&-
        ls /etc | grep -x shadow; mkdir records 2>&- || echo refused; ls -A; echo $SECRET $PASSED $GIVEN; grep -l hidden /proc/*/environ 2>&-; :'
    same "$output" /etc/passwd refused kept src "shown too"

    cd "$BUNDLE/home"
    run -125 keeping try true
    contains "$output" "home folder"
}

@test "--mount adds paths, read-only unless asked, and --rootfs changes the root" {
    mkdir ../{read,write,staged}
    echo shown >../read/file
    hand_over
    before=$(stamps_of ../rootfs)
    run -0 attempt --rootfs ../rootfs --mount ../read --mount ../write:/w:rw --mount ../staged:/s:staged \
        'cat ../read/file; touch ../read/new 2>&- || echo refused; touch /w/new /s/new /bin/new; ls /usr 2>&-; readlink /bin/sh'
    same "$output" shown refused /bin/busybox
    same "$(ls ../write ../staged)" ../staged: "" ../write: new
    same "$(stamps_of ../rootfs)" "$before"
    same "$(stage list)" "added     $BUNDLE/staged/new"
}

@test "a root's folders can be renamed, and its FIFOs and devices lead nowhere" {
    needs_root
    mkdir -p ../rootfs/old/inner
    mkfifo ../rootfs/fifo
    mknod ../rootfs/zero c 1 5
    exec 4<>../rootfs/fifo
    before=$(stamps_of ../rootfs)
    run -0 attempt --rootfs ../rootfs 'mv /old /new; ls /new; echo inside 1<>/fifo; head -c1 /zero &>/dev/null || echo refused' 4>&-
    # In a VM the number names the guest's own device.
    if [[ $WAY == host ]]; then same "$output" inner refused; else same "$output" inner; fi
    run ! read -r -t 0 -u 4
    same "$(stamps_of ../rootfs)" "$before"
}

@test "a mount inside a root shows in place of what it covers, and runcell's records there do not show" {
    needs_root
    mkdir ../rootfs/mounted
    touch ../rootfs/mounted/covered
    mount -t tmpfs inner ../rootfs/mounted
    touch ../rootfs/mounted/shown
    run attempt --rootfs ../rootfs 'ls /mounted; touch /mounted/new'
    left=$(ls ../rootfs/mounted)
    umount ../rootfs/mounted
    same "$status $output $left" "0 shown shown"

    run -0 runcell --records ../rootfs/records try --rootfs ../rootfs -- sh -c 'ls -d /bin /records 2>&-; :' </dev/null
    same "$(grep ^/ <<<"$output")" /bin
    [[ -d ../rootfs/records ]]
}

@test "try has a terminal when its caller has, and a signal reaches a command that does not handle it" {
    run -0 script --quiet --return --command "${KEEPING[*]} try -- tty" /dev/null </dev/null
    contains "$output" /dev/pts/0
    "${KEEPING[@]}" try -- sh -c 'echo ready; exec sleep 600' </dev/null &>../out 3>&- &
    eventually grep -q ready ../out
    kill -TERM $!
    wait $! || status=$?
    same "$status" 143
}

@test "the signals of a terminal reach the whole job, which stops and continues with try" {
    cat >job <<'END'
for signal in INT QUIT HUP; do trap "echo $1 $signal" $signal; done
[ "$1" = inner ] || { sh job inner; exit 7; }
trap 'echo inner CONT' CONT
echo ready
until [ -e /control/end ]; do sleep 0.1 & wait; done 2>&-
END
    mkdir ../control
    hand_over
    mkfifo ../keys
    exec 4<>../keys
    set -m
    env --default-signal=HUP "${KEEPING[@]}" try --mount ../control:/control -- sh job outer <../keys &>../out 3>&- 4>&- &
    set +m
    eventually grep -q ready ../out
    for signal in INT QUIT HUP; do
        kill "-$signal" -- "-$!"
        eventually grep -q "inner $signal" ../out
    done

    kill -TSTP -- "-$!"
    is_stopped() { [[ $(ps -o state= "$1") == T ]]; }
    eventually is_stopped $!
    [[ $WAY != host ]] || eventually is_stopped "$(pgrep --full '^sh job inner' --oldest)"
    echo "for the shell" >&4
    sleep 0.2 # Time in which to lose it.
    read -r -t 5 -u 4 typed
    same "$typed" "for the shell"
    kill -CONT -- "-$!"
    eventually grep -q "inner CONT" ../out
    touch ../control/end
    wait $! || status=$?
    same "$status" 7
}

@test "a job may clean up after its shell has died of Ctrl-C, and nohup spares it a hang-up" {
    only_on host
    echo 'trap "sleep 0.1; touch cleaned; exit" INT; trap "touch hung-up" HUP; echo ready; while :; do sleep 0.1; done' >job
    env --default-signal=INT nohup "${KEEPING[@]}" try -- sh -c 'sh job; :' </dev/null &>../out 3>&- &
    eventually grep -q ready ../out
    kill -HUP $!
    kill -INT $!
    wait $! || status=$?
    same "$status $(stage list)" "130 added     cleaned"
}

@test "a configuration file that cannot be read, or says a thing twice, stops everything" {
    only_on host
    needs_root
    mkdir -p ../etc/runcell
    with_etc() { unshare --mount sh -c 'mount --bind ../etc /etc && exec "$@"' - "$@" "$PROGRAM" --root "$STATE" list; }
    ln -s missing ../etc/runcell/config.json
    run -1 with_etc
    contains "$output" "/etc/runcell/config.json: no such file"
    chmod 700 ../etc/runcell
    run -1 with_etc setpriv --reuid 54321
    contains "$output" "/etc/runcell/config.json: permission denied"
    echo '{"network": {"deny": ["a.test"], "Deny": []}}' >../twice.json
    run -125 keeping --config ../twice.json try true
    contains "$output" "network.deny: the key is given twice"
}

@test "mistakes are named, with a shell's statuses" {
    run -127 keeping try no-such-command
    contains "$output" "--mount that"
    run -126 keeping try ./kept
    same "$(recorded .outcome.kind)" failed
    for words in "--allow http://example.com" "--deny 10.0.0.0/33" "--timeout soon" "--mount missing" "--rootfs missing" "--env UNSET" \
        "--env =value" "--mount $PWD:rw" "--mount ." "--mount src:/" "--mount=kept:/a --mount src:/a"; do
        # shellcheck disable=SC2086 # They are words.
        run -125 keeping try $words true
        contains "$output" "${words%%[ =]*}: "
    done
    nothing_is_left
}

@test "a deadline gives 124, and the stage survives it" {
    run -124 attempt --timeout "$DEADLINE" 'trap "" TERM; echo work >done; sleep 600 & sleep 600'
    contains "$(<../summary)" "timed out; 1 added"
    same "$(recorded .outcome) $(stage list)" '{"kind":"timeout","status":124} added     done'
    nothing_is_left

    cd "$BUNDLE"
    workload 'exec sleep 600'
    launch --timeout 0.2 "$ID"
    run -124 runcell wait "$ID"
    workload 'exit 7'
    run -7 runcell run --timeout 1h other
}

@test "try says when its VM ran out of memory" {
    only_in_vm
    echo '{"memoryMiB": 128, "guestTimeoutSeconds": 300}' >../small.json
    run -137 keeping --config ../small.json try -- dd if=/dev/zero of=/dev/null bs=200M count=1 </dev/null
    contains "$output" "a process was killed for lack of memory; no files changed"
    same "$(recorded .resources.oomKills)" 1
}

@test "a deadline holds against a guest that is wedged" {
    only_in_vm
    "${KEEPING[@]}" try --timeout "$DEADLINE" -- sh -c 'echo ready; sleep 600' </dev/null &>../out 3>&- &
    eventually grep -q ready ../out
    pkill -STOP --exact 'runcell-monitor|qemu-system-...'
    wait $! || status=$?
    same "$status" 124
    nothing_is_left
}

@test "a record says what ran, how it ended and what was observed, and is private" {
    attempt --name "$ID" --env TOKEN=hunter2 'touch "$(printf "odd\033[2J\377")"; exit 5' || true
    same "$(recorded '[.format, .id, .status, .command[0], .outcome.status, .changes.added, (.variables | index("TOKEN") != null)]')" \
        "[1,\"$ID\",\"completed\",\"sh\",5,1,true]"
    same "$(recorded '[.phases[].name] | index("runtime.commit") != null')" true
    run ! grep -r hunter2 "$RECORDS"
    same "$(stat --format %a "$RECORDS" "$RECORDS"/*)" 700 600 600 700 700
    [[ -n $USER_ID ]] || (($(recorded .resources.cpuNs) > 0))
    if [[ $WAY == host ]]; then
        same "$(recorded '.isolation | [.observed.executor, .observed.seccomp, .observed.capabilities == .asked.capabilities]')" '["host","unknown",true]'
    else
        same "$(recorded .hashes.kernel)" "sha256:$(sha256sum <"$FIXTURES/bin/firmware/vmlinux" | cut -c-64)"
        same "$(recorded '.isolation.observed | [.executor, .capabilities, .monitor.seccomp]')" '["vm","unknown",true]'
        same "$(recorded '.isolation.observed | "\(.accelerator) \(.monitor.emptyRoot)"')" "$WAY true"
    fi
    run -0 keeping record "$ID"
    contains "$output" "exited, status 5"
    contains "$output" 'odd\x1b[2J\xff'
}

# bats test_tags=hosts
@test "a run that is killed is marked interrupted, keeps its stage and leaves no container" {
    for victims in runcell 'runcell|runcell-watcher'; do
        "${KEEPING[@]}" try --name "$ID" -- sh -c 'echo work >done; echo ready; sleep 600' </dev/null &>../out 3>&- &
        eventually grep -q ready ../out
        same "$(recorded .status)" running
        run -1 stage apply
        [[ $victims == runcell ]] || pkill -KILL --exact runcell-watcher
        kill -KILL $!
        is_interrupted() { [[ $(recorded .status) == interrupted ]]; }
        eventually is_interrupted
        [[ $victims == runcell ]] || runcell delete --force "$ID"
        same "$(stage list)" "added     done"
        nothing_is_left
        rm ../out
    done
}

@test "--records records any container, with two syncs, both before its first instruction" {
    only_on host
    cd "$BUNDLE"
    workload 'exit 4'
    mkdir "$RECORDS"
    hand_over
    run -4 strace -f -qq -e trace=fsync,fdatasync,syncfs,sync,execve -o trace "${KEEPING[@]}" run "$ID"
    same "$(grep -oE '\<(f?(data)?sync(fs)?\(|execve\("/bin/sh")' trace)" "fdatasync(" "fsync(" 'execve("/bin/sh"'
    same "$(recorded .hashes.config)" "sha256:$(sha256sum <config.json | cut -c-64)"
}

@test "a container that an engine drives has its record by the time that it is deleted" {
    cd "$BUNDLE"
    workload 'exec sleep 600'
    keeping create "$ID" </dev/null &>/dev/null
    runcell start "$ID"
    same "$(recorded .status)" running
    runcell delete --force "$ID"
    same "$(recorded '[.status, .outcome.status]')" '["completed",137]'
    nothing_is_left
}

@test "prune removes old runs, and those with work in them only by force" {
    only_on host
    attempt true
    attempt 'mkdir -p closed/$(printf "deep/%.0s" $(seq 500)); chmod 0 closed'
    same "$(keeping prune)" "removed 0"
    contains "$(keeping prune --older-than 1ms)" "removed 1; kept 1"
    same "$(keeping record --list | wc -l)" 1
    same "$(keeping prune --all --force) $(ls "$RECORDS")" "removed 1 "
}
