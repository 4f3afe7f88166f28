#!/usr/bin/env bats
# shellcheck disable=SC2016 # Scripts are for the container's shell.
load helpers

setup() {
    only_on kvm
    make_bundle
    RUNCELL+=(--cache cache --log log)
    workload 'echo ran' '.annotations["runcell.memory-mib"] = "128"'
}

builds() { grep -c "built the template" log; }

runs() {
    run -0 runcell "$@" run "$ID"
    same "$output" ran
}

@test "ten racing creates build one private template, which later runs resume" {
    local racers=()
    for n in {1..10}; do
        "${RUNCELL[@]}" run "$ID-$n" </dev/null &>"$n.out" &
        racers+=($!)
    done
    for pid in "${racers[@]}"; do wait "$pid"; done
    same "$(cat ./*.out | uniq -c | xargs)" "10 ran"
    same "$(builds) $(grep -c monitor.restore= log)" "1 10"
    same "$(stat --format %a cache/templates cache/templates/*)" 700 400
}

# bats test_tags=hosts
@test "a template is rehearsed once, with no trace of that in a container" {
    workload 'hostname; ls /rehearsal 2>&1; echo $$ /proc/[0-9]*' '.hostname = "own"'
    for _ in 1 2; do
        run -0 runcell run "$ID"
        same "$output" own "ls: /rehearsal: No such file or directory" "1 /proc/1"
    done
    same "$(grep -cE 'a start touches [0-9]{3,4} pages of the template, and writes [0-9]{3}\b' log)" 1
    run ! grep level=warning log
}

@test "a guest finds its files before, while and after its table of names widens" {
    workload 'cd /tmp; mkdir early; seq 12000 | xargs touch; seq 12000 | xargs ls | wc -l; ls -d early' \
        '.mounts += [{destination: "/tmp", type: "tmpfs", source: "tmpfs"}]'
    run -0 runcell run "$ID"
    same "$output" 12000 early
}

@test "--boot cold neither makes nor uses a template" {
    runs --boot cold
    [ ! -e cache/templates ]
    grep -q monitor.boot= log
}

@test "clones share no randomness or boot id, and have the host's time" {
    workload 'head -c 16 /dev/urandom | xxd -p; cat /proc/sys/kernel/random/boot_id; date +%s >/data/time'
    runcell run "$ID" >values
    sleep 3
    before=$(date +%s)
    for _ in 1 2 3; do runcell run "$ID" >>values; done
    same "$(sort -u values | wc -l) $(builds)" "8 1"
    (($(<data/time) >= before))
}

@test "a template that is damaged, cut short or stale is rebuilt" {
    runs
    template=$(echo cache/templates/*)
    dd if=/dev/urandom of="$template" bs=1M seek=17 count=4 conv=notrunc status=none
    runs
    same "$(builds)" 2
    truncate --size 1M "$template"
    touch --date @1 "$template"
    runs
    same "$(builds)" 3
    cp "$FIXTURES/bin/firmware/initrd" .
    jq ".initrd = \"$PWD/initrd\"" "$FIXTURES/settings.json" >settings.json
    runs --config settings.json
    touch initrd
    runs --config settings.json
    same "$(builds)" 5
}

@test "a template whose hidden damage fails a guest is not used again" {
    runs
    template=$(echo cache/templates/*)
    # All but its header and its index.
    tr '\0' '\377' </dev/zero | dd of="$template" bs=1M seek=1 count=$(($(stat --format %s "$template") / 2 ** 20 - 2)) conv=notrunc iflag=fullblock status=none
    touch --date @1 "$template"
    echo '{"guestTimeoutSeconds": 2}' >settings.json
    run -1 runcell --config settings.json run "$ID"
    [ ! -e "$template" ]
    runs
}

@test "the cache keeps at most eight templates, and drops the least recently used" {
    mkdir -m 700 cache cache/templates
    for n in {1..9}; do touch --date "@$n" "cache/templates/old$n"; done
    runs
    same "$(cd cache/templates && echo old*)" "old3 old4 old5 old6 old7 old8 old9"
}

@test "a cache that others could write to is not trusted" {
    mkdir -p cache/templates
    chmod 777 cache/templates
    runs
    grep -q 'level=warning.*booting without a template' log
    same "$(ls cache/templates)" ""
}
