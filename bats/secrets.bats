#!/usr/bin/env bats
# shellcheck disable=SC2016 # Scripts are for the container's shell.
load helpers
load try
load mocks

setup_file() {
    start_mocks
    head -c 3M /dev/urandom >"$SITE/large"
}
teardown_file() { stop_mocks; }

setup() {
    enter_project
    use_mocks
    MASKED="Bearer ${TOKEN//?/*}"
}

CALL='call() { curl --silent --show-error --header "Authorization: Bearer $TOKEN" "$@"; }; '

# bats test_tags=hosts
@test "a secret goes into the requests to its host alone, and is masked in the replies" {
    cp "$FIXTURES/mocks/authority.crt" "$MOCKS/web_socket_client.py" .
    hand_over
    run -0 attempt --secret TOKEN@api.test:8443 --allow other.test --allow api.test:8080 "$CALL"'
        echo "$TOKEN"
        call --http1.1 https://api.test:8443/dribble https://api.test:8443/dribble
        call --http2 https://api.test:8443/dribble
        call --cacert authority.crt https://other.test:8443/
        call http://api.test:8080/
        python3 web_socket_client.py api.test 8443 "$TOKEN"'
    placeholder=${lines[0]}
    same "$output" "$placeholder" "$MASKED" "$MASKED" "$MASKED" served served "$MASKED" hello
    same "$(requests_seen)" "api.test:8443 /dribble Bearer $TOKEN"{,,} {other.test:8443,api.test:8080}" / Bearer $placeholder" \
        "api.test /socket Bearer $TOKEN"
    same "$(recorded '.secrets[], (.reached[] | select(.kind == "secret").destination)')" TOKEN@api.test:8443 api.test:8443
    nothing_is_left
    eventually no_longer pgrep --runstates RSD --exact 'runcell-(proxy|names)'
}

@test "both versions of HTTP stream, carry large bodies, and show no form of the secret" {
    not_in_lab
    for version in --http1.1 --http2; do
        run -0 attempt --secret TOKEN@api.test:8443 "$CALL url=https://api.test:8443 version=$version"'
            call $version --no-buffer $url/stream | { read -r first; call $url/go-on; echo $first $(cat); }
            call $version $url/large | tee /tmp/large | sha256sum | cut -c-64
            call $version --data-binary @/tmp/large $url/sum
            call $version --upload-file - $url/sum </tmp/large
            call $version --write-out "%{http_version} " --head --output /dev/null $url/; call $version $url/
            call $version --compressed $url/gzip
            call $version --dump-header - $url/echo
            curl --silent $version --user "me:$TOKEN" $url/dribble'
        sum=$(sha256sum <"$SITE/large" | cut -c-64)
        same "$(head -6 <<<"$output")" "first second" "$sum" "$sum" "$sum" "${version#--http} served" \
            "runcell: api.test compressed its reply unasked, so secrets in it cannot be masked"
        contains "$output" "x-echo: $MASKED"
        [[ $version == --http1.1 ]] || contains "$output" "x-trailer: $MASKED"
        for form in 0123456789 "$(printf 'Bearer %s' "$TOKEN" | base64 | cut -c 16-28)" "$(printf 'me:%s' "$TOKEN" | base64 | cut -c 8-20)"; do
            [[ $output != *"$form"* ]]
        done
        contains "$(requests_seen)" "/dribble Basic $(printf 'me:%s' "$TOKEN" | base64)"
    done
}

@test "a secret goes to no server that is not verified, no other site, and in the clear only to the loopback" {
    not_in_lab
    run -0 attempt --secret=TOKEN@{api.test:{8443,9443,8080},stranger.test:8443} "$CALL"'
        call https://api.test:9443/; call https://stranger.test:8443/; call http://api.test:8080/
        for version in --http1.1 --http2; do call $version --header "Host: other.test" https://api.test:8443/; done'
    same "$output" "runcell: api.test: its certificate is not trusted: self-signed certificate" \
        "runcell: stranger.test: its certificate is not trusted: hostname mismatch" \
        "runcell: a secret goes only over TLS, or to the loopback: use https" "runcell: this connection is for api.test alone"{,}
    same "$(requests_seen)" ""
    same "$(recorded '.refused[] | "\(.kind) \(.destination)"')" "secret "{api.test:9443,stranger.test:8443,api.test:8080}

    run -0 attempt --secret=TOKEN@{localhost:8080,127.0.0.1:8443,192.0.2.10:8443} "$CALL"'
        call http://localhost:8080/dribble https://{localhost,192.0.2.10}:8443/dribble'
    same "$output" "$MASKED"{,,}
    same "$(requests_seen | cut -d' ' -f3-)" "Bearer $TOKEN"{,,}
}

@test "the value is in no process but the confined proxy, and in no file" {
    mkdir ../control
    hand_over
    keeping --log ../log --debug try --mount ../control:/control --secret TOKEN@api.test:8443 -- sh -c \
        'env; echo ready; until [ -e /control/end ]; do sleep 0.1; done' </dev/null &>../out 3>&- &
    eventually grep -q ^ready ../out
    proxy=$(pgrep --runstates RSD --exact runcell-proxy)
    same "$(grep -E '^(CapEff|Seccomp):' "/proc/$proxy/status" | xargs) $(ls -A "/proc/$proxy/root/")" "CapEff: 0000000000000000 Seccomp: 2 "
    same "$(pgrep --runstates RSD '^(runcell|slirp4netns)' | /usr/bin/python3 "$MOCKS/holders.py")" "$proxy"
    touch ../control/end
    wait $!
    run -1 grep -rF "$TOKEN" "$RECORDS" ../log ../out
}

@test "a mistake about a secret is named before anything starts, and never shows the value" {
    only_on host
    export SHORT=ab
    for words in "--secret TOKEN" "--secret TOKEN=$TOKEN@api.test" "--secret UNSET@api.test" "--secret SHORT@api.test" "--secret TOKEN@*.test" \
        "--secret TOKEN@api.test:0" "--secret TOKEN@api.test --env TOKEN" "--secret TOKEN@api.test --deny *.test" "--secret TOKEN@api.test echo $TOKEN"; do
        read -ra flags <<<"$words"
        run -125 keeping try "${flags[@]}" true
        contains "$output" "--secret: "
        [[ $output != *"$TOKEN"* ]]
    done
    same "$(keeping record --list)" ""
}

@test "a rule for a name opens no other site at that address" {
    cp "$FIXTURES/mocks/authority.crt" "$MOCKS/web_socket_client.py" .
    hand_over
    run -0 attempt --allow api.test 'get() { curl --silent --cacert authority.crt "$@" || echo refused; }
        get https://api.test:8443/ http://api.test:8080/
        get --resolve other.test:8443:192.0.2.10 https://other.test:8443/
        get --insecure https://192.0.2.10:8443/
        get http://api.test:8080/ --next --silent --header "Host: stranger.test" http://api.test:8080/
        head -c 2M /dev/zero | get --upload-file - http://api.test:8080/sum
        python3 web_socket_client.py api.test 8080'
    same "$output" served served refused refused served refused "$(head -c 2M /dev/zero | sha256sum | cut -c-64)" "no authorization" hello
    same "$(requests_seen | cut -d' ' -f1 | sort -u)" api.test api.test:{8080,8443}
    same "$(recorded '.reached[] | "\(.kind) \(.destination)"')" "tcp api.test:"{8443,8080}
    same "$(recorded '.refused[] | "\(.kind) \(.destination)"')" "site "{other.test:8443,192.0.2.10:8443,stranger.test:8080}
}
