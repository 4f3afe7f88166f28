#!/usr/bin/env bats
# Each test installs runcell over a copy of this machine's system that is thrown away, and uses it from there.
# shellcheck disable=SC2016 # Scripts are for another shell.
load ../assertions

TOP=$(realpath "$BATS_TEST_DIRNAME/../..")
CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/runcell-build

setup() {
    cd "$BATS_TEST_TMPDIR" || return
    unset MAKEFLAGS MAKELEVEL MFLAGS
}

# alone SCRIPT: with neither the checkout nor the build's cache, and with /usr and the rest as overlays.
alone() {
    unshare --mount bash -euc 'for folder in /usr /etc /var; do
            mkdir -p "/run/$1$folder"/{upper,work}
            mount -t overlay -o "lowerdir=$folder,upperdir=/run/$1$folder/upper,workdir=/run/$1$folder/work" overlay "$folder"
        done
        for folder in "$2" "$3"; do mount -t tmpfs gone "$folder"; done
        mkdir -p /etc/runcell && echo "{\"guestTimeoutSeconds\": 300}" >/etc/runcell/config.json
        '"$1" alone "system$BATS_TEST_NUMBER" "$TOP" "$CACHE"
}

@test "the package installs, runs the manual's examples in a VM, and is removed whole" {
    make -C "$TOP" deb
    cp "$TOP"/build/runcell_*.deb .
    local qemu
    qemu=$(dpkg-query --search "bin/qemu-system-$HOSTTYPE" | sed -n '1s/:.*//p')
    same "$(dpkg-deb --field runcell_*.deb Depends | grep -oE "libc6|$qemu" | xargs)" "libc6 $qemu"
    example README.md "runcell spec" | sed 's|\.\./build/||' >first.sh
    example README.md "runcell try" >staging.sh
    mkdir -p project/src
    printf 'test:\n\tuname -r >src/kept; echo >dropped\n' >project/Makefile

    run -0 alone 'dpkg --install runcell_*.deb
        echo "exit 0" | bash -e first.sh
        (cd project && bash -e ../staging.sh)
        (cd project && KEY=hunter2 runcell try --secret KEY@api.test -- test -s /.runcell/ca-certificates.crt)
        test -s /usr/share/man/man8/runcell-try.8.gz -a -s /usr/lib/runcell/vmlinux.config
        grep -q "\"/usr/bin/runcell\"" /usr/share/doc/runcell/contrib/engines/docker.json
        dpkg --purge runcell
        test ! -e /usr/bin/runcell -a ! -e /usr/lib/runcell'
    [[ $output =~ BusyBox && $output =~ ok\ +firmware\ +/usr/lib/runcell/vmlinux ]]
    contains "$(<project/src/kept)" -runcell
    [ ! -e project/dropped ]
}

@test "a clone of the tarball builds and installs, runs a VM once it is gone, and uninstalls" {
    make -C "$TOP" dist
    tar --extract --file "$TOP"/build/runcell-*.tar.xz
    mv runcell-* origin
    [ -x origin/configure ]
    git -C origin init --quiet
    git -C origin add .
    git -C origin -c user.name=test -c user.email=test@localhost commit --quiet --message source
    [[ ! -e $TOP/.git ]] || same "$(comm -23 <(git -c safe.directory='*' -C "$TOP" ls-files) <(git -C origin ls-files))" ""
    git clone --quiet "file://$PWD/origin" clone
    # Unoptimized, which is much quicker to build.
    make -C clone install CXXFLAGS=-O0 prefix='/opt/run cell' DESTDIR="$PWD/staged" >build.log
    rm -rf clone

    mkdir project
    run -0 alone 'cd project && "../staged/opt/run cell/bin/runcell" try -- uname -r'
    contains "$output" -runcell
    make -C origin uninstall prefix='/opt/run cell' DESTDIR="$PWD/staged"
    same "$(find staged ! -type d)" ""
}
