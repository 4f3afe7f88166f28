# shellcheck shell=bash
# Setting a container's limits, and reading them back.

limit_memory() { echo ".linux.resources.memory = {limit: ($1 * 1048576), swap: ($1 * 1048576)}"; }

stats() { runcell events --stats "$ID" | jq --raw-output ".data.$1"; }

# The container's cgroup on the host, found as engines find it.
host_cgroup() {
    local line
    line=$(grep -E "^[0-9]+:([^:]*,)?$1(,[^:]*)?:" "/proc/$(state_of pid)/cgroup") &&
        echo "/sys/fs/cgroup/$1${line##*:}" || echo "/sys/fs/cgroup$(sed -n 's/^0:://p' "/proc/$(state_of pid)/cgroup")"
}

host_counts_oom_kill() { cat "$(host_cgroup memory)"/memory.{events,oom_control} 2>/dev/null | grep -qx 'oom_kill 1'; }

host_limit_mib() { echo $(($(cat "$(host_cgroup memory)"/memory.{max,limit_in_bytes} 2>/dev/null) >> 20)); }

# The pages of a tmpfs are no cache: they cannot be dropped.
put_data_on_disk() {
    [[ $(stat --file-system --format %T .) == tmpfs ]] || return 0
    fallocate --length "$(($1 + 50))M" disk
    mkfs.ext4 -q -E nodiscard,assume_storage_prezeroed=1 disk
    mount -o loop,noinit_itable disk data
}
