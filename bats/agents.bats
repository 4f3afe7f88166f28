#!/usr/bin/env bats
# A day's work with real tools, against the mock servers.
# shellcheck disable=SC2016 # Scripts are for the container's shell.
load helpers
load try
load mocks

publish_to_npm() {
    mkdir package
    echo '{"name": "greet", "version": "1.0.0"}' >package/package.json
    echo 'module.exports = (name) => "hello, " + name' >package/index.js
    tar --create --gzip --file "$SITE/greet.tgz" package
    jq '{name, "dist-tags": {latest: .version}, versions: {(.version): (. + {dist: {tarball: "http://localhost:8080/greet.tgz"}})}}' \
        package/package.json >"$SITE/greet"
}

publish_to_pypi() {
    mkdir -p wheel/tiny-1.dist-info "$SITE/simple/tiny"
    echo 'print("tiny")' >wheel/tiny.py
    printf 'Metadata-Version: 2.1\nName: tiny\nVersion: 1\n' >wheel/tiny-1.dist-info/METADATA
    printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' >wheel/tiny-1.dist-info/WHEEL
    touch wheel/tiny-1.dist-info/RECORD
    (cd wheel && /usr/bin/python3 -m zipfile --create "$SITE/simple/tiny/tiny-1-py3-none-any.whl" ./*)
    echo '<a href="tiny-1-py3-none-any.whl">tiny</a>' >"$SITE/simple/tiny/index.html"
}

setup_file() {
    start_mocks
    publish_to_npm
    publish_to_pypi
}
teardown_file() { stop_mocks; }

setup() {
    node_folder=$(dirname "$(command -v npm)")
    enter_project
    PATH=$PATH:$node_folder
    use_mocks
}

fetch() { curl --silent --fail --noproxy '*' --max-time 60 "$@"; }

@test "over three runs an agent installs, calls an API, serves a page and commits, and the user applies only the commit" {
    not_in_lab
    echo '{"name": "site", "version": "1.0.0"}' >package.json
    printf 'node_modules/\n.env\n' >.gitignore
    echo "TOKEN=$TOKEN" >.env
    make_repository

    quietly --allow localhost:8080 'npm install --registry http://localhost:8080 --no-audit --no-fund --no-update-notifier greet'

    run -0 quietly --continue --secret TOKEN@api.test:8443 '
        node -e "fetch(\"https://api.test:8443/dribble\", {headers: {authorization: process.env.TOKEN}}).then((reply) => reply.text()).then(console.log)" >notes
        cat notes; grep -rs "live+[0]123" . ~ /etc/environment /.runcell /proc/*/environ; :'
    same "$output $(requests_seen | tail -1)" "${TOKEN//?/*} api.test:8443 /dribble $TOKEN"

    quietly --continue --publish 3001:3000 'cat >server.js <<END
const server = require("http").createServer((_, reply) => { reply.end(require("greet")("host")); server.close() })
server.listen(3000, "127.0.0.1")
END
        node server.js && git add package.json package-lock.json server.js && git commit -qm "Greet the host"' 3>&- &
    eventually fetch --output ../page http://localhost:3001/
    wait $!
    same "$(<../page)" "hello, host"

    contains "$(on_terminal stage list)" "ignored   node_modules/: "
    stage apply --commits
    same "$(as_user git log -1 --format='%s, by %an')" "Greet the host, by Tester"
    same "$(as_user git status --short --ignored)" "!! .env"
    contains "$(<package-lock.json)" http://localhost:8080/greet.tgz
    run -1 grep -rF "$TOKEN" "$RECORDS"
    nothing_is_left
}

@test "pip installs from a private index into the home folder, and the next run has it" {
    not_in_lab
    quietly --secret TOKEN@api.test:8443 'python3 -m pip install --quiet --user --break-system-packages --disable-pip-version-check \
        --root-user-action ignore --index-url "https://me:$TOKEN@api.test:8443/simple/" tiny'
    contains "$(requests_seen)" "Basic $(printf 'me:%s' "$TOKEN" | base64)"
    same "$(attempt --continue 'python3 -c "import tiny"') $(stage list)" "tiny "
}

@test "--publish opens a server on the host's loopback alone, whichever address it listens on" {
    "${KEEPING[@]}" try --rootfs ../rootfs -p 3000 -p 3001 --publish 4002:3002 -- sh -c \
        'for place in 127.0.0.1:3000 [::1]:3001 3002 3003; do httpd -p $place; done; echo ready; exec sleep 600' </dev/null &>../out 3>&- &
    eventually grep -q ready ../out
    for place in 127.0.0.1:{3000,3001,4002} '[::1]:3000'; do eventually fetch "http://$place/kept"; done
    for place in 192.0.2.10:3000 127.0.0.1:{3002,3003}; do run -7 fetch "http://$place/kept"; done
    run -125 keeping try --publish 3000 true
    contains "$output" ":3000: address already in use"
    kill $!
    wait $! || :
    nothing_is_left
}
