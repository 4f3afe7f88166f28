#!/usr/bin/env bats
# shellcheck disable=SC2016 # Scripts are for the container's shell.
load helpers

@test "a Debian root runs a shell and a C compile" {
    use_debian_root
    printf '#include <stdio.h>\nint main(void) { puts("compiled"); return 23; }\n' >data/hello.c
    edit_config '.process.args = ["bash", "-c", "cut -d. -f1 /etc/debian_version; gcc -o /root/hello /data/hello.c && /root/hello"]'
    create "$ID"
    runcell start "$ID"
    run -23 runcell wait "$ID"
    runcell delete "$ID"
    same "$(<"$ID.out")" 12 compiled
    [ -x debian/root/hello ]
    nothing_is_left
}
