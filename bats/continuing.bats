#!/usr/bin/env bats
# shellcheck disable=SC2016 # Scripts are for the container's shell.
load helpers
load try

setup() { enter_project; }

# bats test_tags=hosts
@test "a run goes on with the changes, the home and what was installed, and two from one do not disturb each other" {
    as_root='rm /usr/bin/yes; rm -r /usr/share/misc; mkdir /usr/share/misc;'
    attempt --name first 'echo three >>src/edited; rm src/deleted; echo 1 | tee added one ~/note /usr/local/note /tmp/note >/dev/null
        ln one twin; chmod 751 src;'"${USER_ID:+ #}$as_root"
    rm -r "${STATE:?}" # As a reboot would.
    look='cat src/edited added twin ~/note /usr/local/note /tmp/note 2>&- | xargs; ls src'
    append='for file in added one ~/note /usr/local/note; do echo $0 >>$file; done'
    run -0 attempt --name second --continue "sh -c '$append' 2; chmod 600 src/edited; $look; stat -c '%h %a' added twin src"
    same "$(head -4 <<<"$output")" "one two three 1 2 1 2 1 2 1 2" edited "1 644" "2 644"
    [[ ${lines[4]} == *751 ]]
    run -0 attempt --name other --from first "sh -c '$append' 3; $look; stat -c %a src/edited; ls /usr/bin/yes /usr/share/misc/* 2>&-; :"
    same "$(head -3 <<<"$output")" "one two three 1 3 1 3 1 3 1 3" edited 644
    [[ -n $USER_ID ]] || same "${#lines[@]}" 3
    same "$(stage diff first added | tail -1)" +1

    keeping prune first
    stage apply second >/dev/null
    same "$(cat added twin | xargs) $(ls src)" "1 2 1 2 edited"
    [[ ! -e ../home/note && ! -e /usr/local/note ]]
}

@test "runs that go on from each other end as one plain folder does, whatever is applied between them" {
    about_reviewing
    not_in_lab
    for seed in {1..8}; do
        echo "seed $seed"
        rm -rf ./* ../expected
        random_script "$((seed + 1000))" 60 | sh >/dev/null
        hand_over
        cp -a . ../expected
        for step in 1 2 3 4; do
            script="$(random_script "$seed$step" 40); find . -printf '%p %y %m %n %l\n' | LC_ALL=C sort; grep -r '' . | LC_ALL=C sort"
            same "$(attempt --continue="$((step > 1))" "$script")" "$(cd ../expected && sh -c "$script")"
            ((step != 2 || seed % 2)) || stage apply >/dev/null
        done
        stage apply >/dev/null
        same "$(contents_of .) $(stage list 2>&-)" "$(contents_of ../expected) "
    done
}

@test "what was applied or dropped shows as the user has it, and a conflict stays one" {
    about_reviewing
    attempt 'echo staged | tee applied dropped kept ~/note'
    stage apply applied
    stage drop dropped
    echo mine | tee applied >kept
    same "$(attempt --continue 'cat applied kept; ls dropped 2>&-; :')" mine staged
    same "$(stage list)" "modified  kept (conflict)"
    stage drop
    same "$(attempt --continue 'cat kept ~/note')" mine staged
}

@test "a stage can be listed and diffed while its run goes on, but not applied or continued" {
    mkdir ../control
    hand_over
    attempt --mount ../control:/control:rw 'echo three >>src/edited; touch /control/ready
        until [ -e /control/end ]; do mkdir -p busy/inner; seq 9 >busy/inner/file; rm -r busy; done' 3>&- &
    eventually test -e ../control/ready
    for _ in {1..10}; do
        contains "$(stage list)" "modified  src/edited"
        contains "$(stage diff --json)" +three
    done
    contains "$(stage diff src)" +three
    run -1 stage apply
    run -125 keeping try --continue true
    contains "$output" "is still going on"
    touch ../control/end
    wait $!
}

@test "a kill or a full disk, as a run takes over from another, loses nothing" {
    only_on host
    attempt --name first 'mkdir many; cd many; touch $(seq 50); echo note >~/note'
    for failure in signal=KILL:when={1,30,51} error=ENOSPC:when={1,30,51}; do
        run ! strace -qq -o /dev/null -e "inject=linkat:$failure" "${KEEPING[@]}" try --continue true
        is_over() { [[ $(recorded .status) != running ]]; }
        eventually is_over
        same "$(stage list | wc -l)" 51
    done
    same "$(attempt --continue 'ls many | wc -l; cat ~/note')" 50 note
}

@test "record --list has each run's folder, name, pending changes and size, and prune takes ids and a dry run" {
    about_reviewing
    attempt --name twice 'head -c 1M /dev/urandom >large'
    attempt --name twice --continue 'touch more'
    run -0 keeping record --list
    [[ ${lines[0]} =~ \ ([0-9]{19}-twice)\ .*\ 2\ pending\ +1\.[01]\ MiB\ +$PROJECT\  ]]
    latest=${BASH_REMATCH[1]}
    contains "${lines[1]}" " continued "
    (($(du --summarize -k "$RECORDS" | cut -f1) < 1500))

    run -1 keeping prune twice
    contains "$output" "2 runs are called twice"
    run -1 keeping prune "$latest"
    contains "$output" "kept 1"
    run -0 keeping prune --dry-run --force "$latest"
    [[ $output == "$latest 1."?$' MiB\nwould remove 1' ]]
    same "$(keeping prune --force "$latest")" "removed 1"
    same "$(stage list)" "added     large"
}

@test "a run goes on only in its own folder and root, and with all of its stages" {
    only_on host
    mkdir ../other ../extra
    hand_over
    run -125 keeping try --continue true
    contains "$output" "--continue: no run"
    attempt --name first --rootfs ../rootfs --mount ../extra:staged 'touch ../extra/new /installed'
    run -125 keeping try --continue true
    contains "$output" "also has changes to $BUNDLE/extra"
    run -125 keeping try --continue --rootfs host true
    contains "$output" "had another root"
    same "$(attempt --continue --mount ../extra:staged 'ls /installed ../extra/new')" ../extra/new /installed
    cd ../other
    run -125 keeping try --from first true
    contains "$output" "--from: this folder was not staged by the run first"
}
