# shellcheck shell=bash
# For the tests of `try` and its kin, each of which starts in a project's folder of its own.

enter_project() {
    make_bundle
    PATH=$BATS_LIBEXEC:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
    unset XDG_CONFIG_HOME RUSTUP_HOME CARGO_HOME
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

# The same, with nothing that runcell itself says.
quietly() {
    local status=0
    attempt "$@" 2>"$BUNDLE/said" || status=$?
    grep -v '^runcell: ' "$BUNDLE/said" >&2 || :
    return "$status"
}

on_terminal() { PAGER='' NO_COLOR=1 script --quiet --return --command "${KEEPING[*]} $*" /dev/null </dev/null | tr -d '\r' | grep -v '^runcell: '; }

# make_repository [FILE...]: commits those files, or all. The caller's identity is in the home folder.
make_repository() {
    printf '[user]\nname = Tester\nemail = tester@localhost\n[credential]\nhelper = store\n' >"$BUNDLE/home/.gitconfig"
    hand_over
    as_user git init --quiet --template= --initial-branch main
    as_user git add "${@:-.}"
    as_user git commit --quiet --message first
}

# Reviewing is the same whichever executor made the stage.
about_reviewing() { [[ $WAY == host ]] || skip "it is about what comes after the run, and the host executor is quickest"; }

recorded() { keeping record --json | jq --raw-output --compact-output "$1"; }

# Every name, kind, mode, link and byte below a folder.
contents_of() { (cd "$1" && find . -printf '%p %y %m %l\n' | sort && find . -type f -exec sha256sum {} + | sort); }

# All that a write would change.
stamps_of() { find "$1" -printf '%p %i %s %T@ %C@\n' | sort; }

# random_script SEED COUNT [|COMMAND...]: over few names, so that they often meet.
random_script() {
    awk -v seed="$1" -v count="$2" -v more="${3:-}" '
        function path(text) { do text = text "/" substr("abc", 1 + int(rand() * 3), 1); while (rand() < 0.5); return "." text }
        BEGIN {
            srand(seed)
            kinds = split("mkdir -p P|mkdir -p P|echo N >P|echo N >P|echo N >>P|rm P|rm -r P|rmdir P|mv -T P P|mv -T P P|ln -s /none/N P|chmod 7N P|truncate -s 1 P" more, kind, "|")
            while (count--) {
                line = kind[1 + int(rand() * kinds)]
                while (sub(/P/, path(""), line)) continue
                sub(/N/, 10 + int(rand() * 8), line)
                print "(" line ") 2>&- || echo " count
            }
        }'
}
