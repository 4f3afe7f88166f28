#!/usr/bin/env bats
# shellcheck disable=SC2016 # Scripts are for the container's shell.
load helpers
load try

setup() {
    about_reviewing
    enter_project
}

WORK='mkdir -p node_modules/left/lib; seq 1000 | tee node_modules/left/lib/index.js >src/edited.o
    echo three >>src/edited; git commit -qam "Add a line"; echo scratch >notes'

make_project() {
    printf 'node_modules/\n*.o\n' >.gitignore
    make_repository
}

@test "on a terminal, commits are commits and what git ignores is a line a folder, while programs get it all" {
    make_project
    attempt "$WORK; echo notes >>.gitignore"
    run -0 on_terminal stage list
    [[ ${lines[0]} =~ ^commit\ +[0-9a-f]+\ Add\ a\ line$ && ${lines[1]} == "ref       refs/heads/main: "* && ${lines[2]} == "git       .git/: "* ]]
    same "$(tail -n +4 <<<"$output")" "modified  .gitignore" "ignored   node_modules/: 4 added" "added     notes" "modified  src/edited" \
        "ignored   src/: 1 added (edited.o)"
    run -0 on_terminal stage diff
    contains "$output" "Author: Tester <tester@localhost>"
    contains "$output" +three
    [[ $output != *+1000* && $output != *Binary* ]]
    contains "$(on_terminal stage diff node_modules)" +1000
    same "$(stage list | grep -c node_modules) $(stage diff 2>&- | grep -c '^+1000')" "4 2"
    same "$(stage diff --stat --exclude .git --exclude 'node_*' -x '*.o')" " .gitignore | +1 -0" " notes      | +1 -0" " src/edited | +1 -0" \
        " 3 files changed, 3 insertions(+), 0 deletions(-)"
    PAGER='sed s/^/paged:/' run -0 script --quiet --return --command "${KEEPING[*]} stage diff notes" /dev/null </dev/null
    contains "$output" $'paged:\e[32m+scratch'
}

@test "a commit that is not what the files show comes with its patch, even in a repository that the run made" {
    attempt 'git init -q; git config user.name a; git config user.email a@localhost
        echo hidden >file; git add file; git commit -qm first; echo plain >file'
    run -0 on_terminal stage diff
    contains "$output" +hidden
    contains "$output" "a/.git/config"
    run -1 stage apply --commits
    contains "$output" "file was changed again after it was committed"
}

@test "apply takes only the commits, or all but what is excluded" {
    make_project
    attempt "$WORK"
    stage apply --commits
    same "$(git -c safe.directory='*' log -1 --format=%s)$(as_user git status --short --ignored)" "Add a line"
    stage apply --exclude node_modules
    same "$(as_user git status --short --ignored)" "?? notes" "!! src/edited.o"
    stage drop --exclude index.js
    contains "$(stage list)" index.js
}

@test "apply --interactive takes what is accepted, and nothing if the answers break off" {
    make_project
    mkdir old
    touch old/{a,b}
    hand_over
    attempt "$WORK; rm -r old; mkdir new; touch new/file"
    run -1 stage apply --interactive <<<y
    same "$(as_user git log --format=%s)" first
    # The commit; new/file; node_modules; notes; old/a; old/b; src/edited.o.
    printf '%s\n' y what n n yes y y q | stage apply --interactive
    same "$(as_user git log -1 --format=%s) $(as_user git status --short --ignored) $(ls)" "Add a line ?? notes kept" notes src
}

@test "a file with the same contents is no conflict, and nor is an index that git status refreshed" {
    make_repository
    attempt 'echo three >>src/edited; rm src/deleted; touch kept; git commit -qam second'
    cp src/edited saved && mv saved src/edited
    chmod 600 src/edited
    touch src/deleted
    echo mine >>kept
    hand_over
    index=$(sha256sum .git/index)
    as_user git status >/dev/null
    [[ $(sha256sum .git/index) != "$index" ]]
    stage apply
    same "$(as_user git status --short) $(stat --format %a src/edited) $(find . -name '*runcell*')" " M kept 600 "

    attempt 'git status'
    as_user git add kept
    same "$(stage list)" ""
    attempt 'git rm -q --cached src/edited'
    as_user git reset --quiet
    same "$(stage list)" "modified  .git/index (conflict)"
}

@test "edits that do not overlap are merged, however the file was saved, and git apply gives the same" {
    for save in 'sed -i 1s/.*/theirs/ list' 'sed 1s/.*/theirs/ list >/tmp/new; cat /tmp/new >list' 'mv list old; sed 1s/.*/theirs/ old >list; rm old'; do
        seq 9 >list
        hand_over
        attempt "$save"
        attempt --continue true
        sed -i '$s/.*/mine/' list
        same "$(stage list)" "modified  list (merged with your edit)"
        cp list ../list
        stage diff | (cd .. && git apply)
        stage apply
        same "$(xargs <list) $(ls)" "theirs 2 3 4 5 6 7 8 mine kept" list src
        cmp list ../list
    done
}

@test "--force takes what conflicts and keeps the user's version beside it, wherever it is killed" {
    cp -a . ../original
    for ((step = 1; ; step++)); do
        rm -rf ./* && cp -a ../original/. . && seq 9 >list && hand_over
        attempt 'echo theirs | tee kept added >src/edited; rm src/deleted; sed -i 1s/.*/theirs/ list'
        echo mine | tee kept added src/deleted >>list
        rm src/edited
        hand_over
        run "$FIXTURES/bin/at-step" "$step" 'kill -KILL $1' "$(command -v env)" "${KEEPING[@]:1}" stage apply --force
        [[ $status == 0 ]] || stage apply --force || stage apply --force
        same "$(grep -r . | grep -v '[0-9]$' | sort)" added{.runcell-kept:mine,:theirs} kept{.runcell-kept:mine,:theirs} list:{mine,theirs} \
            src/{deleted.runcell-kept:mine,edited:theirs}
        [[ $status != 0 ]] || break
    done
    ((step > 10))
}
