#!/usr/bin/env bats
# shellcheck disable=SC2016 # Scripts are for the container's shell.
#
# Where a VM's memory and the host's cgroup meet.
load helpers
load cgroups

@test "a limit can be lowered below what the page cache holds, and a failed update changes nothing" {
    mib=160
    [[ $WAY != software ]] || mib=400 # More than the new limit and the VM's overhead together.
    put_data_on_disk "$mib"
    cp -a rootfs data/
    truncate --size "${mib}M" data/rootfs/large
    workload 'cat /large >/dev/null; echo ready; exec sleep 600' \
        "$(limit_memory 430)"' | .root.path = "data/rootfs" | .linux.resources.pids.limit = 20'
    launch "$ID"
    eventually has_printed ready
    limits() { echo "$(stats memory.usage.limit) $(stats pids.limit) $(host_limit_mib)"; }
    before=$(limits)

    # The first is refused by the host, the second by the guest.
    run -1 runcell update --memory 32m --memory-swap 32m --pids-limit 30 --cpuset-cpus 8000 "$ID"
    contains "$output" cpu.cpus
    run -1 runcell update --memory 432m --memory-swap 432m --pids-limit 99999999 "$ID"
    contains "$output" pids.limit
    same "$(limits)" "$before"

    runcell update --memory 32m --memory-swap 32m "$ID"
    same "$(stats memory.usage.limit) $(stats pids.limit)" "$((32 << 20)) 20"
    (($(host_limit_mib) <= ${before##* } - 430 + 32))
    runcell exec "$ID" dd if=/large of=/dev/null bs=1M count=48
    has_status running
}

@test "a limit below what is in use is refused on cgroup v1, and kills the offender on v2" {
    workload 'exec sleep 600' "$(limit_memory 64)"
    launch "$ID"
    mkfifo hold
    exec {held}<>hold
    # The kernel frees most of so large a process before it would look for a second to kill.
    "${RUNCELL[@]}" exec "$ID" dd if=/dev/zero bs=40M count=1 >hold 2>&- 3>&- &
    head -c 1 <&"$held" >/dev/null
    run runcell update --memory 16m --memory-swap 16m "$ID"
    if [[ -e /sys/fs/cgroup/cgroup.procs ]]; then
        same "$status $(stats memory.usage.limit)" "0 $((16 << 20))"
        eventually host_counts_oom_kill
    else
        same "$status $(stats memory.usage.limit) $(stats pids.current)" "1 $((64 << 20)) 2"
    fi
    has_status running
    remove_containers
    exec {held}<&-
}

@test "files on a host's tmpfs count against the limit, and stop only their writer" {
    mount -t tmpfs -o size=700m volume data
    workload 'exec sleep 600' "$(limit_memory 48)"
    launch "$ID"
    run ! runcell exec "$ID" dd if=/dev/zero of=/data/large bs=8M count=80
    size=$(du -m data/large | cut -f1)
    ((size > 24 && size <= 48))
    rm data/large
    fill=(dd if=/dev/zero of=/dev/null bs=32M count=1)
    eventually runcell exec "$ID" "${fill[@]}"

    # The files and the processes share one limit.
    runcell exec "$ID" fallocate -l 30M /data/large
    run -137 runcell exec "$ID" "${fill[@]}"
    runcell exec "$ID" sh -c "rm /data/large; sleep 0.7; ${fill[*]}"
    has_status running
    remove_containers
    umount data
}

@test "an engine can tell of an OOM kill in a VM that has no limit" {
    only_in_vm
    workload 'exec sleep 600' '.annotations["runcell.memory-mib"] = "128"'
    launch "$ID"
    unlimited=$(cat "$(host_cgroup memory)"/memory.{max,limit_in_bytes} 2>/dev/null || true)
    run -137 runcell exec "$ID" dd if=/dev/zero of=/dev/null bs=200M count=1
    eventually host_counts_oom_kill
    is_unlimited() { [[ $(cat "$(host_cgroup memory)"/memory.{max,limit_in_bytes} 2>/dev/null) == "$unlimited" ]]; }
    eventually is_unlimited
    runcell exec "$ID" true
}

@test "an annotation takes no more of the host than the limit and a fixed overhead" {
    only_in_vm
    workload 'exec sleep 600' "$(limit_memory 64)"' | .annotations["runcell.memory-mib"] = "32768"'
    launch "$ID"
    overhead=$((100 + $(nproc) - 1))
    [[ $WAY != software ]] || overhead=$((overhead + 224))
    same "$(host_limit_mib)" $((64 + overhead))
}

@test "a process that allocates while a victim's memory is being freed is not killed too" {
    only_in_vm
    workload 'for round in $(seq 6); do dd if=/dev/zero of=/dev/null bs=200M count=1 &
            while kill -0 $! 2>/dev/null; do usleep 1000 || echo innocent; done
        done 2>/dev/null; echo survived' '.linux.resources.memory = {limit: 33554432, swap: 33554432}'
    run -0 runcell run "$ID"
    same "$output" survived
}
