# shellcheck shell=bash
# Servers in the sandbox's own network namespace. All of these names lead to one address, kept for documentation.
#
#   8080   plain HTTP
#   8443   TLS, for api.test, other.test, localhost and the address
#   9443   TLS, from an authority that nobody trusts

MOCKS=${BASH_SOURCE[0]%/*}/mocks
SITE=$FIXTURES/mocks/site

# make_certificate NAME [OPTION OF OPENSSL'S...]
make_certificate() {
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj "/CN=$1" -days 2 -keyout "$1.pem" -out "$1.crt" "${@:2}" 2>/dev/null
    cat "$1.crt" >>"$1.pem"
}

start_mock() {
    /usr/bin/python3 "$MOCKS/server.py" "$SITE" "$@" >"ready-$1" 2>>errors 3>&- &
    echo $! >>servers
}

start_mocks() {
    local port names=(-addext 'subjectAltName=DNS:api.test,DNS:other.test,DNS:localhost,IP:192.0.2.10')
    mkdir -p "$SITE"
    cd "$SITE/.." || return
    ip address add 192.0.2.10 dev lo
    printf '%s\n' '127.0.0.1 localhost' '192.0.2.10 api.test other.test stranger.test registry.test' >hosts
    echo 'nameserver 127.0.0.9' >resolv.conf # Nothing listens there.
    mount --bind hosts /etc/hosts
    mount --bind resolv.conf /etc/resolv.conf
    make_certificate authority
    make_certificate trusted "${names[@]}" -addext basicConstraints=CA:FALSE -CA authority.crt -CAkey authority.pem
    make_certificate untrusted "${names[@]}"
    echo served >"$SITE/index.html"
    start_mock 8080
    start_mock 8443 trusted.pem
    start_mock 9443 untrusted.pem
    for port in 8080 8443 9443; do eventually grep -q ready "ready-$port"; done
}

stop_mocks() {
    xargs kill <"$SITE/../servers"
    umount /etc/hosts /etc/resolv.conf
    ip address delete 192.0.2.10 dev lo 2>/dev/null
    rm -r "${SITE%/*}"
}

use_mocks() {
    : >"$SITE/../log"
    export SSL_CERT_FILE=$FIXTURES/mocks/authority.crt TOKEN=sk/live+0123456789abcdef
}

requests_seen() { sed 's/ $//' "$SITE/../log"; }
