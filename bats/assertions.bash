# shellcheck shell=bash
# What every test expects, waits and skips with.

bats_require_minimum_version 1.8.0

# Debian 12's jq is ten times slower to start, which in the lab is most of a second.
jq() { gojq "$@"; }

eventually() {
    local deadline=$((SECONDS + ${PATIENCE:-120})) pause=0.05
    [[ -z ${RUNCELL_IN_LAB:-} ]] || pause=0.5 # There, asking takes the one processor from what is awaited.
    until "$@"; do
        ((SECONDS < deadline)) || { echo "it never held: $*" && return 1; }
        sleep "$pause"
    done
}

no_longer() { ! "$@"; }

# same ACTUAL EXPECTED...: each of the expected values is a line.
same() {
    local expected
    printf -v expected '%s\n' "${@:2}"
    [[ $1 == "${expected%$'\n'}" ]] || { printf 'expected:\n%sgot:\n%s\n' "$expected" "$1" && false; }
}

contains() { [[ $1 == *"$2"* ]] || { printf 'expected to find:\n%s\nin:\n%s\n' "$2" "$1" && false; }; }

only_in_vm() { [[ $WAY != host ]] || skip "it is about VMs"; }
not_in_lab() { [[ -z ${RUNCELL_IN_LAB:-} ]] || skip "it takes minutes in the lab, and no accelerator has a part in it"; }
only_on() { [[ $WAY == "$1" ]] || skip "it is about the way called $1"; }

MANUAL=$(realpath "${BASH_SOURCE[0]%/*}/..")

# example PAGE TEXT: the block of code in the manual that has this text, without sudo.
example() {
    awk -v wanted="$2" '/^(```|\.E[XE])/ { if (inside && index(block, wanted)) found = block; block = ""; inside = !inside; next }
        inside { block = block $0 "\n" } END { printf "%s", found; exit found == "" }' "$MANUAL/$1" | sed 's/sudo //; s/\\-/-/g' | grep .
}
