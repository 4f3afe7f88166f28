#!/usr/bin/env bats
# shellcheck disable=SC2016 # Scripts are for the container's shell.
load helpers
load try

setup() { enter_project; }

KEY=$'-----BEGIN OPENSSH PRIVATE KEY-----\nhunter2\n-----END OPENSSH PRIVATE KEY-----'

@test "secrets that git does not track are hidden, and one line says so" {
    mkdir -p config src/.env "$(printf 'deep/%.0s' {1..40})"
    echo "$KEY" | tee tracked.pem server.pem deploy config/id_ed25519 >config/anything.txt
    chmod 600 config/anything.txt
    echo hunter2 | tee .env config/.env.production >"$(printf 'deep/%.0s' {1..40}).env"
    echo public | tee .env.example .env.test certificate.pem >src/.env/python
    make_repository tracked.pem .env.test
    run -0 attempt 'grep -rl "hunter2\|public" --exclude-dir .git . | sort; cat .env 2>&-; :'
    same "$(grep ^runcell: <<<"$output")" \
        "runcell: hidden from the command: .env, config/.env.production, config/id_ed25519, server.pem (--show GLOB reveals one)"
    same "$(grep -v ^runcell: <<<"$output")" ./.env.{example,test} ./certificate.pem ./src/.env/python ./tracked.pem
    contains "$(<../summary)" "no files changed; hidden from it: config/anything.txt, deep/"
    same "$(recorded '.hidden | length')" 7
}

@test "what git tracks is told from any form of its index" {
    only_on host
    echo public | tee .env.{tracked,untracked} src/{a,b}.env
    for form in "sha1 2" "sha1 4" "sha256 3"; do
        rm -rf .git
        GIT_DEFAULT_HASH=${form% *} make_repository .env.tracked src/b.env
        as_user git add --intent-to-add kept
        as_user git update-index --index-version "${form#* }"
        same "$(quietly 'grep -rl public --exclude-dir .git | sort')" .env.tracked src/b.env
    done
}

@test "no link, rename or other mount leads to a hidden file, and it outlasts an apply" {
    mkdir -p config "$(printf 'deep/%.0s' {1..40})" ../control
    echo hunter2 | tee .env config/.env config/real >"$(printf 'deep/%.0s' {1..40}).env"
    echo plain >config/plain
    ln "$(printf 'deep/%.0s' {1..40}).env" twin
    ln -s .env pointer
    ln -s config/real .env.local
    hand_over
    quietly --mount ../control:/control:rw --mount .:/direct '
        ln .env a; mv .env b; ln -s .env c; cp -a config d; mv config moved; echo mine >.env; cp kept e && mv e .env
        cat twin pointer a b c moved/.env moved/real d/.env /direct/.env; ls -A moved
        touch /control/ready; until [ -e /control/moved ]; do sleep 0.1; done; cat renamed; rm -rf c d e' >../out 2>../complaints 3>&- &
    eventually test -e ../control/ready
    mv .env renamed
    touch ../control/moved
    wait $!
    same "$(<../out)" plain
    run -1 grep -r hunter2 "$RECORDS"
    run -0 stage apply
    contains "$output" "config was left out: it holds something that stays"
    same "$(ls -A config moved)" config: .env real "" moved: plain
}

@test "--hide and --show change what is hidden, and a run that goes on keeps hiding" {
    mkdir -p data/inner src/data
    echo content | tee .env data/{one,two} data/inner/three src/data/four src/app.db >'src/[odd]'
    hand_over
    list='find . -type f | sort | xargs'
    same "$(quietly --show .env --hide '*.db' --hide /data --show data/two --hide 'src/\[odd]' "$list")" \
        "./.env ./data/two ./kept ./src/data/four ./src/deleted ./src/edited"
    same "$(quietly --continue --show app.db "$list")" "./kept ./src/app.db ./src/data/four ./src/deleted ./src/edited"
}

@test "a project's own file may only narrow, and a run cannot change it unseen" {
    about_reviewing
    printf '\xef\xbb\xbf{"hide": ["kept", "src/deleted"],\r\n "timeout": "1h"}\r\n' >.runcell.json
    hand_over
    same "$(quietly --timeout 2h 'find * -type f; echo {} >.runcell.json')" src/edited
    same "$(recorded .timeoutMs)" 3600000
    run -0 stage apply
    contains "$output" ".runcell.json was left out"
    for key in allow show mount env secret publish rootfs image; do
        echo "{\"$key\": \"all\"}" >.runcell.json
        run -125 keeping try true
        contains "$output" ".runcell.json, which may only narrow access: $key: unknown key"
    done
}
