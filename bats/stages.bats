#!/usr/bin/env bats
# shellcheck disable=SC2016 # Scripts are for the container's shell.
load helpers
load try

setup() { enter_project; }

EVERY_KIND='echo three >>src/edited; rm src/deleted; chmod 755 kept; ln -s kept link; mkdir empty; echo new >"a b"; ln "a b" twin
    mv tree moved; echo more >>moved/inner/file; rm file-to-folder; mkdir file-to-folder; echo in >file-to-folder/file
    rm -r folder-to-link; ln -s /etc folder-to-link; cp same copy; mv copy same; touch touched'

make_every_kind() {
    mkdir -p tree/inner folder-to-link
    for file in tree/inner/file file-to-folder folder-to-link/passwd same touched; do echo "$file" >"$file"; done
    hand_over
    cp -a . ../expected
    (cd ../expected && sh -c "$EVERY_KIND")
    attempt "$EVERY_KIND"
}

@test "list, diff and apply agree with a plain folder on every kind of change" {
    make_every_kind
    same "$(stage list)" "added     a b" "added     empty/" "modified  file-to-folder/ (was a file)" "added     file-to-folder/file" \
        "modified  folder-to-link -> /etc (was a folder)" "deleted   folder-to-link/passwd" "mode      kept (644 to 755)" "added     link -> kept" \
        "added     moved/" "added     moved/inner/" "added     moved/inner/file" "deleted   src/deleted" "modified  src/edited" \
        "deleted   tree/" "deleted   tree/inner/" "deleted   tree/inner/file" "added     twin"
    same "$(stage diff src/edited)" "diff --git a/src/edited b/src/edited" "--- a/src/edited" "+++ b/src/edited" "@@ -1,2 +1,3 @@" " one" " two" +three
    same "$(stage diff --json | jq --compact-output '.[] | select(.path == "kept") | [.change, .before.mode, .after.mode]')" '["mode","0644","0755"]'

    cp -a . ../patched
    stage diff | (cd ../patched && git apply)
    same "$(contents_of ../patched)" "$(contents_of ../expected)"

    before=$(stamps_of .)
    same "$(stage apply --dry-run)" "$(stage list)"
    same "$(stamps_of .)" "$before"
    stage apply
    same "$(contents_of .)" "$(contents_of ../expected)"
    echo later >>src/edited
    same "$(stage list)" ""
}

@test "random changes look the same as on a plain folder, and apply to the same" {
    seeds=1 count=25
    [[ $WAY != host ]] || seeds=12 count=80
    for seed in $(seq "$seeds"); do
        echo "seed $seed"
        rm -rf ./* ../expected
        random_script "$((seed + 1000))" 60 | sh >/dev/null
        hand_over
        cp -a . ../expected
        script="$(random_script "$seed" "$count" '|ln -T P P|ln -T P P'); find . -printf '%p %y %m %n %l\n' | LC_ALL=C sort; grep -r '' . | LC_ALL=C sort"
        same "$(attempt "$script")" "$(cd ../expected && sh -c "$script")"
        stage apply >/dev/null
        same "$(contents_of .)" "$(contents_of ../expected)"
    done
}

@test "1,024 files and 64 MiB give an exact diff, and the folder is untouched" {
    before=$(stamps_of .)
    run -0 attempt 'mkdir out; cd out; yes "$(seq -s " " 100)" | head -c 64M | tee /tmp/all | split -d -a 4 -b 64K; sha256sum </tmp/all'
    same "$(stamps_of .)" "$before"
    same "$(stage list | tail -n +2)" "$(seq -f 'added     out/x%04g' 0 1023)"
    mkdir ../patched
    stage diff | (cd ../patched && git apply)
    same "$(cat ../patched/out/* | sha256sum)" "$output"
    stage apply >/dev/null
    same "$(cat out/* | sha256sum)" "$output"
}

@test "a stage is a file system that git, locks and open files can use" {
    as_user git init --quiet
    as_user git add .
    run -0 attempt 'set -e; git -c user.name=test -c user.email=test@localhost commit -qm first; git mv src lib; git status --short; git fsck 2>&1
        exec 3<kept; echo appended >>kept; rm kept; cat <&3
        flock lib/edited flock -n lib/edited true || echo locked'
    same "$output" "R  src/deleted -> lib/deleted" "R  src/edited -> lib/edited" kept appended locked
    run -1 as_user git rev-parse --quiet --verify HEAD
}

@test "the longest path that Linux takes works from the deepest folder that it can name" {
    deep=$(printf '%0255d/' {1..15})
    long=$deep$(printf '%0255d' 0)
    script="set -e; echo more >>$long; cd -P $deep; mkdir -p $deep; echo new >$long; cat $long; cd -P $deep; ln -s far link"
    mkdir -p "$deep"
    echo old >"$long"
    hand_over
    same "${#long} $(attempt "$script")" "4095 new"
    same "$(stage diff | grep '^+[a-z]' | sort)" +far +more +new
    stage apply >/dev/null
    same "$(cat "$long" && cd -P "$deep" && cat "$long")" old more new
}

@test "a bind mount with the option staged is staged" {
    needs_root
    cd "$BUNDLE"
    workload 'cat /p/kept; echo new >/p/added' '.mounts += [{destination: "/p", source: "project", options: ["rbind", "staged"]}]'
    run -0 keeping run "$ID"
    same "$output $(ls project)" "kept kept" src
    same "$(stage apply "$ID") $(<project/added)" "added     added new"

    edit_config '.linux.maskedPaths += ["/p/kept"]'
    run -1 keeping run "$ID"
    contains "$output" "which is staged"
}

@test "chosen paths are applied with the folders that they need, or dropped" {
    about_reviewing
    attempt --name first 'mkdir -p a/b; touch a/b/one a/b/two; echo three >>src/edited; rm src/deleted'
    attempt 'touch latest'
    same "$(stage list)" "added     latest"
    same "$(stage apply first a/b/one)" "added     a/" "added     a/b/" "added     a/b/one"
    (cd src && stage drop first deleted)
    same "$(stage list first)" "added     a/b/two" "modified  src/edited"
    run -1 stage apply first mistyped
    contains "$output" "no change at $PROJECT/mistyped"
    stage drop
    stage drop
    run -1 stage apply
    contains "$output" dropped
    same "$(ls . a/b)" .: a kept src "" a/b: one
}

@test "with no id, a command means this folder's latest run that has changes, and names it" {
    about_reviewing
    mkdir ../other ../unused inner
    echo precious >../other/file
    hand_over
    attempt --name first 'touch one'
    attempt --name reused 'touch two'
    attempt --name reused true
    (cd ../other && attempt --name reused --mount "$PROJECT:/p:staged" 'rm file' && attempt --name src 'rm file')
    (cd inner && attempt true && same "$(stage apply)" "")
    cd ../unused
    run -1 stage apply
    contains "$output" "has staged this folder"
    cd "$PROJECT"
    run -1 stage apply src
    contains "$output" "both a path here and a run of another folder"

    same "$(stage list reused)" "added     two"
    run -0 stage list
    contains "${lines[0]}" "the run reused ("
    same "$(stage list "${lines[1]##* }")" "added     one"
    same "$(cd src && stage apply 2>../../said)" "added     two"
    contains "$(<../said)" "the run reused ("
    same "$(stage apply) $(stage apply)$(<../other/file)" "added     one precious"
}

# odd_script SEED COUNT: every kind of contents, under names that git must quote.
odd_script() {
    cat <<'END'
n0=a n1='b "c\' n2=$(printf 'd\n\303\251\377\t-')
text() { seq "$1"; }; unended() { printf 'x\r\n-- %s ' "$1"; }; empty() { :; }; binary() { seq "$1" | gzip; }
END
    awk -v seed="$1" -v count="$2" '
        function path(text) { do text = text "/$n" int(rand() * 3); while (rand() < 0.45); return "\"." text "\"" }
        BEGIN {
            srand(seed)
            kinds = split("mkdir -p P|mkdir -p P|text N >P|text N >>P|unended N >P|empty >P|binary N >P|binary N >>P|rm P|rm P|rm -r P|mv -T P P|ln -sfT /none/N P|chmod +x P", kind, "|")
            while (count--) {
                line = kind[1 + int(rand() * kinds)]
                while (sub(/P/, path(""), line)) continue
                sub(/N/, 1 + int(rand() * 90), line)
                print "(" line ") 2>&- || :"
            }
        }'
}

@test "git apply makes of a diff the tree that stage apply makes, for random changes" {
    about_reviewing
    umask 022
    for seed in $(seq "${SEEDS:-20}"); do
        echo "seed $seed"
        rm -rf ./* ../patched
        odd_script "$((seed + 1000))" 50 | sh
        hand_over
        cp -a . ../patched
        attempt "$(odd_script "$seed" 40)"
        stage diff | (cd ../patched && git apply --whitespace=nowarn)
        stage apply >/dev/null
        same "$(contents_of ../patched)" "$(contents_of .)"
    done
}

@test "a diff carries large files, and applies below the top of a repository" {
    about_reviewing
    as_user git init --quiet
    seq 2500000 | tee src/grown >src/large-deleted
    hand_over
    cp -a . ../patched
    cd src
    attempt 'yes | head -c 17M >large; echo more >>grown; rm large-deleted; mkfifo pipe; mv pipe deleted'
    stage diff | (cd ../../patched/src && as_user git apply)
    contains "$(stage diff --json large)" "one over 16 MiB"
    stage apply
    same "$(contents_of ../../patched/src) $(stat --format %s large)" "$(contents_of .) $((17 << 20))"
}

@test "git refuses a diff that cannot give what apply gives, and a mode that it loses is named" {
    about_reviewing
    refused() {
        before=$(stamps_of .)
        stage diff >../patch
        run ! git apply ../patch
        contains "$output" "$1"
        same "$(stamps_of .)" "$before"
        stage drop
    }
    mkfifo pipe
    hand_over
    attempt 'touch new; rm pipe'
    refused "a special file"
    attempt 'touch new; truncate --size 2G huge'
    refused "over the 1023 MiB"
    attempt 'touch new; mkdir -p .git/hooks; echo evil >.git/hooks/pre-commit'
    contains "$(stage diff)" +evil
    refused "git takes no patch to .git"
    attempt 'touch new; echo theirs >kept'
    echo mine >>kept
    refused "a conflict: kept"

    attempt 'chmod 600 kept; mkdir -m 700 private'
    stage diff 2>../said | git apply
    contains "$(<../said)" "will not give these modes, as \`stage apply\` does: kept (600), private (700)"
}

@test "apply refuses the whole batch if the user has changed, added, removed or linked one of its paths" {
    about_reviewing
    mkdir ../outside
    cp -a . ../original
    for edit in 'echo mine >>src/edited' 'rm src/edited' 'echo mine >added' 'echo mine >src/deleted' 'touch doomed/mine' 'rm -r src; ln -s ../outside src'; do
        rm -rf ./* && cp -a ../original/. . && mkdir doomed && hand_over
        attempt 'echo three >>src/edited; rm src/deleted; rmdir doomed; touch added harmless src/new'
        sh -c "$edit"
        before=$(stamps_of .)
        run -1 stage apply
        contains "$output" "nothing was applied"
        same "$(stamps_of .) $(ls ../outside)" "$before "
    done
}

@test "an edit that the user makes while the run goes on is not lost either" {
    about_reviewing
    mkdir ../signals
    hand_over
    attempt --mount ../signals:/s:rw 'old=$(cat kept); touch /s/read; until [ -e /s/edited ]; do sleep 0.05; done; echo "$old theirs" >kept' 3>&- &
    eventually test -e ../signals/read
    sleep 0.05
    echo mine >>kept
    touch ../signals/edited
    wait $!
    run -1 stage apply
    same "$(<kept)" kept mine
}

# meddle CHANGE SAVE: applies a change again and again, and each time the user saves "mine" one step later.
meddle() {
    local step status
    for ((step = 1; ; step++)); do
        echo "$1; $2; step $step"
        rm -rf ./* ../reached
        echo old >file
        hand_over
        attempt "$1"
        status=0
        "$FIXTURES/bin/at-step" "$step" "touch ../reached; $2" "$(command -v env)" "${KEEPING[@]:1}" stage apply 3>&- || status=$?
        [[ -e ../reached ]] || break
        [[ $2 != *../go* ]] || { echo >../go && cat ../gone; }
        [[ $status != 137 ]] || stage apply || :
        stage drop
        grep -rq mine ./*
        same "$(find . -name '.runcell-*')" ""
        [[ $status != 0 ]] || same "$(find . -name '*.runcell-kept')" ""
    done
    ((step > 6))
}

@test "no version that the user saves at any step of an apply is lost, even if that is then killed" {
    about_reviewing
    mkfifo ../go ../gone
    held='exec 9>>file; { read -r _ <../go; echo mine >&9; echo >../gone; } &'
    for change in 'echo new >file' 'rm file'; do
        meddle "$change" 'echo mine >>file'
        meddle "$change" 'echo mine >saved; mv saved file'
        meddle "$change" "$held"
    done
    meddle 'echo new >added' 'echo mine >added; kill -KILL $1'
    meddle 'rm file; mkdir file; echo new >file/inner' 'if [ -d file ]; then echo mine >file/inner; else echo mine >file; fi'
}

@test "an edit that a killed apply had just displaced is given back" {
    about_reviewing
    attempt 'echo new >kept'
    run -137 strace -qq -o /dev/null -e inject=syncfs:signal=KILL:when=2 "${KEEPING[@]}" stage apply
    echo mine >>"$(echo .runcell-*-old)"
    run -1 stage apply
    contains "$output" "is in $PROJECT/kept.runcell-kept"
    same "$(cat kept kept.runcell-kept)" new kept mine
}

@test "apply refuses a file that is open for writing, and copes with hard links and a plain rename" {
    about_reviewing
    ln kept twin
    ln kept triplet
    attempt 'echo new >kept; echo other >twin; rm triplet; touch added'
    run -1 stage apply 9>>kept
    contains "$output" "kept, triplet, twin open for writing"
    stage apply twin 9<kept
    strace -qq -o ../trace -e inject=renameat2:error=EINVAL "${KEEPING[@]}" stage apply
    grep -q 'RENAME_EXCHANGE.*INJECTED' ../trace
    same "$(ls -A; cat kept twin)" added kept src twin new other
}

@test "a file whose writers cannot be told is kept" {
    about_reviewing
    [[ -n $USER_ID ]] || skip "root can tell of any local file"
    chown 0:0 kept
    attempt 'rm kept'
    stage apply
    same "$(ls; cat kept.runcell-kept)" kept.runcell-kept src kept
}

@test "a power cut leaves no half of a copy, and takes nothing of a run that has ended" {
    needs_root
    cd "$BUNDLE"
    truncate --size 32M disk.image
    mkfs.ext4 -q -b 4096 -E lazy_itable_init=0,lazy_journal_init=0 disk.image
    mkdir "$RECORDS"
    mount -o loop,noauto_da_alloc,commit=600 disk.image "$RECORDS" || skip "this host has no loop device or no ext4"
    mkfifo input
    cd "$PROJECT"
    seq 100000 | tee log tree >../numbers
    "${KEEPING[@]}" try -- sh -c 'chmod 755 log; mv tree moved; mv src lib; echo ready
        read -r _; echo late >late' 0<>../input &>../out 3>&- &
    eventually grep -q ready ../out
    sync "$RECORDS"/*.stage/0/journal # Which commits every name, and no other file's data.
    cp ../disk.image ../during.image
    echo >../input
    wait $!
    cp ../disk.image ../ended.image
    umount "$RECORDS"

    mount -o loop ../during.image "$RECORDS"
    run -1 stage apply
    contains "$output" "files may be incomplete"
    cp -a . ../patched
    stage diff . | (cd ../patched && git apply)
    umount "$RECORDS"
    mount -o loop ../ended.image "$RECORDS"
    stage apply
    umount "$RECORDS"
    same "$(cat late lib/deleted ../patched/lib/deleted)" late gone gone
    for file in {.,../patched}/{log,moved}; do cmp "$file" ../numbers; done
}

@test "apply brings in no setuid bit, special file or hook of git's, unless that is named" {
    about_reviewing
    as_user git init --quiet --template=
    attempt 'cp /bin/true program; chmod 6755 program; mkfifo pipe; ! mknod device c 1 3 2>&- || exit
        mkdir -p .git/hooks .git/modules/m; echo evil | tee .git/hooks/pre-commit .git/modules/m/config .git/description src/.git >>.git/config'
    run -0 stage apply . .git
    contains "$output" ".git/hooks/pre-commit was left out"
    same "$(stat --format %a program) $(grep -rl evil .)" "755 ./.git/description"
    [ ! -e pipe ]
    stage apply .git/hooks
    same "$(grep -rl evil . | sort)" ./.git/description ./.git/hooks/pre-commit
}

@test "an apply that is killed at any step leaves whole files, and can be finished" {
    about_reviewing
    cp -a . ../original
    for ((step = 1; ; step++)); do
        rm -rf ./* ../expected && cp -a ../original/. .
        make_every_kind
        "$FIXTURES/bin/at-step" "$step" 'kill -KILL $1' "$(command -v env)" "${KEEPING[@]:1}" stage apply >/dev/null && break
        [[ $(<src/edited) =~ ^one.two(.three)?$ ]]
        stage apply >/dev/null
        same "$(contents_of .)" "$(contents_of ../expected)"
    done
    ((step > 20))
}

@test "a diff on a terminal is coloured, and what the workload wrote stays text" {
    about_reviewing
    attempt 'printf "\033[2J\n" >"$(printf "odd\033[H\nname")"'
    run -0 script --quiet --return --command "${KEEPING[*]} stage diff; ${KEEPING[*]} stage list" /dev/null </dev/null
    contains "$output" $'\e[32m+\\x1b[2J\e[m'
    [[ $output != *$'\e[2J'* && $output != *$'\e[H'* ]]
    same "$(stage list --json | jq --raw-output '.[0].path')" $'odd\e[H' name
}

@test "staging does the same work for 100 files as for 10,000" {
    about_reviewing
    file_calls() {
        strace -f -qq -e trace=openat2,getdents64,statx -o ../trace "${KEEPING[@]}" try -- touch new 2>/dev/null
        grep -cE '(openat2|getdents64|statx)\(' ../trace
    }
    touch {1..100}
    few=$(file_calls)
    touch {101..10000}
    (($(file_calls) < few + 100))
}
