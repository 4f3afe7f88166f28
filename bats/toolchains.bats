#!/usr/bin/env bats
# shellcheck disable=SC2016 # Scripts are for the container's shell.
load helpers
load try

setup() { enter_project; }

# program PATH LINE: a script in the home folder.
program() {
    mkdir -p "$(dirname "$BUNDLE/home/$1")"
    printf '#!/bin/sh\n%s\n' "$2" >"$BUNDLE/home/$1"
    chmod +x "$BUNDLE/home/$1"
}

@test "the command finds the programs on the caller's PATH with their toolchains, and nothing else of the home folder" {
    home=$BUNDLE/home
    program .pyenv/shims/python3 'exec ~/.pyenv/versions/$(cat ~/.pyenv/version)/bin/python3'
    program .pyenv/versions/3.99/bin/python3 'echo pyenv'
    echo 3.99 >"$home/.pyenv/version"
    program .cargo/bin/cargo 'exec ~/.rustup/toolchains/stable/bin/cargo'
    program .rustup/toolchains/stable/bin/cargo 'echo rustup'
    program .nvm/v99/lib/node_modules/npm/cli 'echo nvm'
    program .local/share/pipx/venvs/black/bin/black 'cat ~/.local/share/pipx/venvs/black/pyvenv.cfg'
    echo pipx >"$home/.local/share/pipx/venvs/black/pyvenv.cfg"
    mkdir -p "$home"/{.nvm/v99/{bin,etc},.local/{bin,share/keyrings},.ssh}
    ln -s ../lib/node_modules/npm/cli "$home/.nvm/v99/bin/npm"
    ln -s ../share/pipx/venvs/black/bin/black ../../.ssh/config "$home/.local/bin/"
    for file in .cargo/credentials.toml .nvm/v99/etc/npmrc .local/{share/keyrings/login,bin/.env} .ssh/config .netrc; do
        echo private >"$home/$file"
    done
    hand_over
    before=$(stamps_of "$home")
    PATH=$home/.pyenv/shims:$home/.cargo/bin:$home/.nvm/v99/bin:$home/.local/bin:$home:$PATH \
        run -0 attempt 'python3; cargo; npm; black; grep -Rl private ~ 2>&-; echo new >~/.pyenv/version'
    same "$output" pyenv rustup nvm pipx
    same "$(stamps_of "$home")" "$before"
}

@test "git commits under the caller's name, from a subfolder and in a worktree, and gets no other setting" {
    make_repository
    as_user git worktree add --quiet ../linked
    for folder in "$PROJECT" "$BUNDLE/linked"; do
        cd "$folder/src"
        run -0 attempt 'git status --short; git config credential.helper; echo three >>edited; git commit -qam "in $PWD"'
        same "$output" ""
        contains "$(stage list)" "modified  edited"
        stage apply --commits >/dev/null
        same "$(as_user git log -1 --format='%s by %an <%ae>')$(as_user git status --short)" "in $PWD by Tester <tester@localhost>"
    done
    as_user git fsck

    [[ $WAY == host ]] || return 0
    attempt 'git config core.pager evil'
    run -0 stage apply
    contains "$output" ".git/config was left out"
}

@test "a .git file that git did not make brings no folder in" {
    only_on host
    mkdir ../elsewhere
    (cd ../elsewhere && touch file && make_repository)
    echo "gitdir: $BUNDLE/elsewhere/.git" >.git
    hand_over
    run -1 attempt 'test -e ../elsewhere/.git/HEAD'
}

@test "--cpus and --memory set limits, or are refused" {
    if [[ $WAY == host && -n $USER_ID ]]; then
        run -125 keeping try --memory 128m true
        contains "$output" cgroup
        return
    fi
    run -137 attempt --memory 160m --cpus 1 'dd if=/dev/zero of=/dev/null bs=40M count=1 2>/dev/null && echo fits
        exec dd if=/dev/zero of=/dev/null bs=200M count=1'
    same "$output" fits
    [[ -z $USER_ID ]] || return 0
    "${KEEPING[@]}" try --name "$ID" --cpus 1.5 -- sh -c 'echo ready; exec sleep 600' </dev/null &>../out 3>&- &
    eventually grep -q ready ../out
    contains "$(find /sys/fs/cgroup -path "*/$ID/*" \( -name cpu.max -o -name cpu.cfs_quota_us \) -exec cat {} +)" 150000
    kill $!
    wait $! || :
}

@test "/tmp holds a quarter of the host's memory" {
    KEEPING[1]=HOME=/nonexistent # A home under /tmp would make it part of the root.
    size=$(attempt 'df -k --output=size /tmp | tail -1')
    difference=$((size - $(awk '/^MemTotal/ { print int($2 / 4) }' /proc/meminfo)))
    ((difference * difference <= 16))
}

@test "the user's configuration file is read, and holds profiles" {
    only_on host
    mkdir -p ../home/{.config/runcell,shared}
    example docs/staging.md profiles >../manual.json
    keeping --config ../manual.json list
    cat >../home/.config/runcell/config.json <<'END'
{"try": {"env": ["A=always", "B=always"]},
 "profiles": {"agent": {"env": ["B=profile", "C=profile"], "mount": "~/shared:/shared", "timeout": 600}, "broken": {"publish": [80, 0]}}}
END
    hand_over
    same "$(attempt --profile agent --env C=flag 'echo $A $B $C; ls -d /shared')" "always profile flag" /shared
    same "$(recorded .timeoutMs) $(attempt 'echo $B')" "600000 always"
    run -125 keeping try --profile broken true
    contains "$output" 'config.json: profiles.broken.publish[1]: --publish: "0"'
    run -125 keeping try --profile missing true
    contains "$output" "there are agent, broken"
}

@test "a bad glob, size, port or reference is named before anything starts" {
    only_on host
    for words in "--hide [a" "--show a{b,c}" "--hide !a" "--hide ../outside" "--memory lots" "--memory 1k" "--cpus 0" "--cpus 1x" "--publish 70000" \
        "--publish a:80" "--image a//b" "--image ./missing.tar" "--from missing"; do
        run -125 keeping try "${words% *}" "${words#* }" true
        contains "$output" "${words% *}"
        contains "$output" "${words##*[ /]}"
    done
    same "$(keeping record --list)" ""
}
