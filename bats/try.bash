# shellcheck shell=bash
# For the tests of `try` and its kin, each of which starts in a project's folder of its own.

enter_project() {
    make_bundle
    RECORDS=$BUNDLE/records PROJECT=$BUNDLE/project
    RUNCELL=(env "HOME=$BUNDLE/home" "${RUNCELL[@]}")
    KEEPING=("${RUNCELL[@]}" --records "$RECORDS")
    mkdir -p "$PROJECT/src" home
    echo private >home/secret
    cd "$PROJECT" || return
    printf 'one\ntwo\n' >src/edited
    echo kept >kept
    echo gone >src/deleted
    hand_over
}

# Gives what the test has made to the user who runs runcell.
hand_over() { [[ -z $USER_ID ]] || chown -R -h "$USER_ID:$USER_ID" "$BUNDLE"; }

as_user() { "${AS_USER[@]}" env "HOME=$BUNDLE/home" "$@"; }
keeping() { "${KEEPING[@]}" "$@"; }
stage() { keeping stage "$@"; }

# attempt [FLAG...] SCRIPT: its last line, about what changed, is left in ../summary.
attempt() {
    local status=0
    keeping try "${@:1:$#-1}" -- sh -c "${*: -1}" </dev/null 2>"$BUNDLE/errors" || status=$?
    tail -1 "$BUNDLE/errors" >"$BUNDLE/summary"
    head -n -1 "$BUNDLE/errors" >&2
    ((status != 125)) || cat "$BUNDLE/summary" >&2
    return "$status"
}

recorded() { keeping record --json | jq --raw-output --compact-output "$1"; }

# Every name, kind, mode, link and byte below a folder.
contents_of() { (cd "$1" && find . -printf '%p %y %m %l\n' | sort && find . -type f -exec sha256sum {} + | sort); }

# All that a write would change.
stamps_of() { find "$1" -printf '%p %i %s %T@ %C@\n' | sort; }
