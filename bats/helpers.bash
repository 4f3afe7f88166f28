# shellcheck shell=bash
# Loaded by every file. Each test starts in a busybox bundle of its own, with ./data bound at /data.
#
# test/run sets WAY (host, software or kvm), FIXTURES, and for a variant ROOTLESS or SYSTEMD.

load assertions

case ${WAY:?run these through test/run} in
host) WAY_FLAGS=(--executor host) ;;
*) WAY_FLAGS=(--accel "$WAY") ;;
esac
PROGRAM=$FIXTURES/bin/runcell
USER_ID=${ROOTLESS:+54321}
AS_USER=()
[[ -z $USER_ID ]] || AS_USER=(setpriv --reuid "$USER_ID" --regid "$USER_ID" --clear-groups)

make_bundle() {
    BUNDLE=$(mktemp -d "$FIXTURES/bundles/XXXXXX")
    STATE=$BUNDLE/state
    ID=c${BUNDLE##*/}
    # The whole command, for where a function will not do.
    RUNCELL=("${AS_USER[@]}" "$PROGRAM" --root "$STATE" --cache "$FIXTURES/cache$USER_ID" "${WAY_FLAGS[@]}"
        --config "$FIXTURES/settings.json" ${SYSTEMD:+--systemd-cgroup})
    cp -a "$FIXTURES/bundle$USER_ID/." "$BUNDLE"
    cd "$BUNDLE" || return
}

remove_containers() {
    local state
    [[ -n ${STATE:-} ]] || return 0 # The test was skipped before it had a bundle.
    for state in "$STATE"/*/; do
        [[ ! -d $state ]] || runcell delete --force "$(basename "$state")"
    done
}

setup() { make_bundle; }
teardown() { remove_containers; }

runcell() { "${RUNCELL[@]}" "$@"; }

# edit_config [JQ OPTION...] FILTER
edit_config() {
    jq "$@" config.json >config.new
    mv config.new config.json
}

# workload SCRIPT [FILTER]: makes the container run a shell script.
workload() {
    # shellcheck disable=SC2016 # The variable is jq's.
    edit_config --arg script "$1" '.process.args = ["sh", "-c", $script] | '"${2:-.}"
}

# A filter that gives the workload the capabilities named, besides its own.
with_capabilities() {
    local names
    printf -v names '"CAP_%s",' "$@"
    echo ".process.capabilities |= map_values(. + [${names%,}])"
}

# These two leave the container's output in ./ID.out. Its streams must not be ones that `run` waits on.
create() { runcell create "$@" </dev/null &>"${*: -1}.out" || { cat "${*: -1}.out" && false; }; }
launch() { runcell run --detach "$@" </dev/null &>"${*: -1}.out" || { cat "${*: -1}.out" && false; }; }

state_of() { runcell state "${2:-$ID}" | jq --raw-output ".$1"; }
has_status() { [[ $(state_of status "${2:-$ID}") == "$1" ]]; }
has_printed() { grep -q -- "$1" "${2:-$ID}.out"; }

# Makes the root a writable overlay on Debian, with gcc, git and sqlite. The mount ends with the sandbox.
use_debian_root() {
    mkdir upper work debian
    mount -t overlay -o "lowerdir=$DEBIAN_ROOT,upperdir=upper,workdir=work" overlay debian
    edit_config '.root.path = "debian"'
}

# Copies a program of test/programs into the root's /bin.
add_program() { cp "$FIXTURES/bin/$1" "$(jq --raw-output .root.path config.json)/bin/"; }

# with_few_descriptors COUNT: a limit for runcell that it cannot raise.
with_few_descriptors() {
    RUNCELL=(prlimit "--nofile=$1" setpriv --bounding-set -sys_resource "${RUNCELL[@]}")
    edit_config 'del(.process.rlimits)'
}

# A stand-in shows its workload's command line.
has_no_process() { ! pgrep --full -- "--root $STATE" >/dev/null && ! pgrep --runstates RSDT --exact runcell-standin >/dev/null; }

nothing_is_left() {
    same "$(ls -A "$STATE" 2>/dev/null)" ""
    same "$(grep "$BUNDLE/rootfs" /proc/self/mountinfo)" ""
    same "$(find /sys/fs/cgroup -name "*$ID*" 2>/dev/null)" ""
    eventually has_no_process
}

needs_root() { [[ -z $USER_ID ]] || skip "an ordinary user has no cgroup here, and one id"; }
