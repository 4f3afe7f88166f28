#!/usr/bin/env bats
# Databases that the host and containers open together lose no commit.
# shellcheck disable=SC2016 # The scripts are for the container's shell.

load helpers

# Two containers and the host see one root, and one volume at /data. In each, `STORE FILE` commits the
# lines of its input, and after each prints all that the database holds.
start_sides() {
    use_debian_root
    add_program files_lmdb
    mv debian/bin/{files_lmdb,lmdb}
    local mode
    for mode in wal delete; do
        cat >debian/bin/sqlite-$mode <<EOS
#!/bin/sh
while read -r key; do
    echo "create table if not exists t (key); insert into t values ('\$key'); select group_concat(key, '') from t;"
done | sqlite3 -bail -cmd '.timeout 100000' -cmd '.output /dev/null' -cmd 'pragma journal_mode = $mode' -cmd .output "\$1"
EOS
        chmod +x debian/bin/sqlite-$mode
    done
    mkdir -p debian/data
    edit_config --arg source "$PWD/debian/data" '(.mounts[] | select(.destination == "/data")).source = $source'
    workload 'exec sleep 1000'
    launch "$ID"
    launch "$ID-other"
}

# on SIDE COMMAND...
on() {
    case $1 in
    host) chroot debian "${@:2}" ;;
    one) runcell exec "$ID" "${@:2}" ;;
    other) runcell exec "$ID-other" "${@:2}" ;;
    esac
}

# keep_open SIDE STORE FILE: until `close`.
keep_open() {
    rm -f input
    mkfifo input
    on "$@" <input &>first.out 3>&- &
    FIRST=$!
    exec {INPUT}>input
}
commit() {
    echo "$1" >&"$INPUT"
    eventually has_printed "$1\$" first
}
close() {
    exec {INPUT}>&-
    wait "$FIRST"
}

# take_turns FIRST SECOND STORE FILE
take_turns() {
    local kept=1
    keep_open "$1" "$3" "$4"
    commit 1
    if [[ $WAY == host || $1 == "$2" || $3 == sqlite-delete ]]; then
        same "$(on "$2" "$3" "$4" <<<2)" 12
        kept=12
    elif [[ $1 == host ]]; then
        run ! on "$2" "$3" "$4" <<<2
        [[ $output == *"disk I/O error"* || $output == "Resource temporarily unavailable" ]]
    else
        # It would go on waiting.
        run ! on "$2" timeout 1 "$3" "$4" <<<2
    fi
    commit 3
    close
    same "$(tail -1 first.out)" ${kept}3
    same "$(on "$2" "$3" "$4" <<<4)" ${kept}34
    same "$(on "$1" "$3" "$4" <<<5)" ${kept}345
}

@test "SQLite loses no commit, whichever side opens it first" {
    start_sides
    take_turns one one sqlite-wal /data/shared
    take_turns one host sqlite-wal /first
    take_turns host one sqlite-wal /data/second
    take_turns one other sqlite-wal /data/two
    take_turns one host sqlite-delete /rollback
}

@test "LMDB loses no commit, whichever side opens it first" {
    start_sides
    take_turns one one lmdb /shared
    take_turns one host lmdb /data/first
    take_turns host one lmdb /second
    take_turns one other lmdb /two
}
