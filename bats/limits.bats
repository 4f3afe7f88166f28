#!/usr/bin/env bats
# shellcheck disable=SC2016 # Scripts are for the container's shell.
load helpers
load cgroups

# bats test_tags=hosts
@test "only the offender dies of OOM, and an engine can tell" {
    workload 'sleep 600' "$(limit_memory 32)"
    launch "$ID"
    "${RUNCELL[@]}" events --interval 100ms "$ID" >events.out 3>&- &
    eventually has_printed '"type":"stats"' events
    run -137 runcell exec "$ID" dd if=/dev/zero of=/dev/null bs=100M count=1
    eventually has_printed "{\"type\":\"oom\",\"id\":\"$ID\"}" events
    eventually host_counts_oom_kill
    runcell exec "$ID" dd if=/dev/zero of=/dev/null bs=16M count=1
    runcell kill "$ID" KILL
    wait $!
    same "$(grep -c '"oom"' events.out)" 1
}

@test "an OOM kill of the first process gives 137, with its trace in place" {
    workload 'exec dd if=/dev/zero of=/dev/null bs=100M count=1' "$(limit_memory 32) | .process.oomScoreAdj = 1000"
    create "$ID"
    cgroup=$(host_cgroup memory)
    runcell start "$ID"
    run -137 runcell wait "$ID"
    # systemd removes an empty scope.
    [[ -n ${SYSTEMD:-} ]] || cat "$cgroup"/memory.{events,oom_control} 2>/dev/null | grep -qx 'oom_kill 1'
}

@test "a workload may reserve more than its limit" {
    workload 'exec dd if=/dev/null of=/dev/null bs=1G' "$(limit_memory 32)"
    runcell run "$ID"
}

@test "page cache beyond the limit kills nothing" {
    mib=200
    [[ $WAY != software ]] || mib=450 # More than the limit and the VM's overhead together.
    put_data_on_disk "$mib"
    workload "dd if=/dev/zero of=/data/large bs=1M count=$mib 2>/dev/null && cp /data/large /dev/null" "$(limit_memory 32)"
    runcell run "$ID"
    same "$(stat --format %s data/large)" $((mib << 20))
    rm data/large
}

# bats test_tags=hosts
@test "memory that the workload frees goes back to the host" {
    only_in_vm
    workload 'sleep 600'
    launch "$ID"
    used_mib() { echo $(($(cat "$(host_cgroup memory)"/memory.{current,usage_in_bytes} 2>/dev/null) >> 20)); }
    has_shrunk() { (($(used_mib) < before + 60)); }
    before=$(used_mib)
    runcell exec "$ID" dd if=/dev/zero of=/dev/shm/held bs=1M count=60
    runcell exec "$ID" dd if=/dev/zero of=/dev/held bs=1M count=60
    run -1 has_shrunk
    runcell exec "$ID" rm /dev/shm/held /dev/held
    eventually has_shrunk
}

@test "an update that repeats the device rules, as Podman's does, leaves the standard devices" {
    needs_root
    workload 'sleep 600'
    launch "$ID"
    runcell update --resources - "$ID" <<<'{"devices": [{"allow": false, "access": "rwm"}]}'
    same "$(runcell exec "$ID" sh -c 'head -c 3 /dev/zero | wc -c')" 3
}

@test "update changes limits, and leaves those that it does not name" {
    workload 'sleep 600' "$(limit_memory 32) | .linux.resources.pids.limit = 20"
    launch "$ID"
    same "$(stats 'pids | "\(.current) \(.limit)"') $(stats memory.usage.limit)" "1 20 $((32 << 20))"
    runcell update --memory 48m --memory-swap 48M "$ID"
    runcell update --resources - "$ID" <<<'{"pids": {"limit": 5}, "memory": {"reservation": 0}, "cpu": {"shares": 0}}'
    same "$(stats pids.limit) $(stats memory.usage.limit)" "5 $((48 << 20))"
    run runcell exec "$ID" sh -c 'for i in 1 2 3 4 5; do sleep 1 & done'
    contains "$output" "can't fork"
    runcell update --pids-limit 0 "$ID"
    same "$(stats pids.limit)" 1

    runcell update --cpu-quota 50000 --cpu-period 100000 "$ID"
    [[ $(cat "$(host_cgroup cpu)"/cpu.{max,cfs_quota_us} 2>/dev/null) == 50000* ]]
    run -1 runcell update --memory lots "$ID"
    contains "$output" "invalid value for --memory"
}

@test "pause stops the workload, a signal waits for resume, and the clock stays right" {
    workload 'trap "date +%s; exit 6" TERM; echo ready; while :; do echo >>/data/ticks; sleep 0.1; done'
    launch "$ID"
    eventually test -s data/ticks
    runcell pause "$ID"
    has_status paused
    ticks=$(wc -l <data/ticks)
    runcell kill "$ID" TERM
    run -255 runcell exec "$ID" true
    contains "$output" "paused container"
    sleep 4
    same "$(wc -l <data/ticks)" "$ticks"
    resumed=$(date +%s)
    runcell resume "$ID"
    run -6 runcell wait "$ID"
    (($(tail -1 "$ID.out") >= resumed - 1 && $(tail -1 "$ID.out") <= $(date +%s) + 1))
}

@test "an update of a paused container holds once it is resumed" {
    workload 'sleep 600' '.linux.resources.cpu = {quota: 900000, period: 1000000}'
    launch "$ID"
    runcell pause "$ID"
    runcell update --pids-limit 30 --cpu-quota 800000 "$ID"
    runcell resume "$ID"
    has_new_limit() { [[ $(stats pids.limit) == 30 ]]; }
    eventually has_new_limit
}

@test "a paused container can be deleted by force" {
    workload 'sleep 600'
    launch "$ID"
    run -1 runcell resume "$ID"
    contains "$output" "not paused"
    runcell pause "$ID"
    run -1 runcell delete "$ID"
    runcell delete --force "$ID"
    nothing_is_left
}

@test "ps lists the container's processes, and kill --all reaches each" {
    workload 'sleep 501 & sleep 502 & echo ready; wait; echo all ended; exec sleep 600'
    launch "$ID"
    eventually has_printed ready
    lists_both() { [[ $(runcell ps "$ID" | grep -cE '^root +[0-9]+ +[0-9]+ +[0-9]+ [0-9:]{5} \? +00:00:0. sleep 50[12]$') -eq 2 ]]; }
    eventually lists_both
    runcell ps --format json "$ID" | jq --exit-status "index($(state_of pid))"
    pids=$(runcell ps --format json "$ID" | jq --raw-output 'join(",")')
    same "$(ps -o args= -p "$pids" | cut -c-9 | xargs)" "sh -c sle sleep 501 sleep 502"
    for pid in ${pids//,/ }; do grep -q "$ID" "/proc/$pid/cgroup"; done
    runcell kill --all "$ID" TERM
    eventually has_printed "all ended"
    has_status running
}

@test "cgroupsPath places the container, and exec --cgroup goes below it" {
    path=nested-$ID/leaf expected=/nested-$ID/leaf
    [[ -z ${SYSTEMD:-} ]] || path=system.slice:test:$ID expected=/system.slice/test-$ID.scope
    workload 'sleep 600' ".linux.cgroupsPath = \"$path\" | (.mounts[] | select(.type == \"cgroup\")).options -= [\"ro\"]"
    launch "$ID"
    [[ $(host_cgroup pids) == *"$expected" ]]
    runcell exec "$ID" sh -c 'cd /sys/fs/cgroup; if [ -d pids ]; then mkdir pids/inner; else mkdir inner; fi'
    choice=inner
    [[ $WAY != host || -e /sys/fs/cgroup/cgroup.procs ]] || choice=pids:inner
    runcell exec --cgroup "$choice" "$ID" grep -q '/inner$' /proc/self/cgroup
    run -255 runcell exec --cgroup ../outside "$ID" true
    contains "$output" "bad sub cgroup path"
}
