#!/usr/bin/env bats
# A volume on NFS, from a server in the lab's kernel that takes root for nobody.
# shellcheck disable=SC2016 # The scripts are for the container's shell.

load helpers

# The kernel's server is told directly what rpc.mountd would tell it.
serve_nfs() {
    local never=2147483647 root_squash=$((0x4)) with_fsid=$((0x2000)) no_subtree_check=$((0x400))
    mkdir exported control
    mount -t tmpfs -o mode=777 exported exported
    modprobe --all nfsd nfsv4
    mount -t nfsd nfsd control
    ip link set lo up
    echo "nfsd 127.0.0.1 $never local" >/proc/net/rpc/auth.unix.ip/channel
    echo "local $PWD/exported $never $((root_squash | with_fsid | no_subtree_check)) 65534 65534 0" >/proc/net/rpc/nfsd.export/channel
    # shellcheck disable=SC2028 # The escape is for the kernel.
    echo 'local 1 \x00000000' "$never $PWD/exported" >/proc/net/rpc/nfsd.fh/channel
    echo "-3 +4" >control/versions
    echo 10 >control/nfsv4gracetime
    echo "tcp 2049" >control/portlist
    echo 2 >control/threads
    busybox mount -t nfs4 -o vers=4.2,addr=127.0.0.1,clientaddr=127.0.0.1,soft 127.0.0.1:/ data
}

teardown() {
    remove_containers
    ! mountpoint --quiet data || umount data
    [[ ! -e control/threads ]] || echo 0 >control/threads
}

@test "users reach their own and their groups' files, and root is nobody" {
    [[ -n ${RUNCELL_IN_LAB:-} ]] || skip "only the lab's kernel is ours to run an NFS server in"
    serve_nfs
    install -d -m 770 -o 5 -g 30 exported/team
    workload 'set -e; cd /data; umask 77; mkdir own; cd own; echo one >file; echo two >>file; chmod 400 file; mv file moved
        ln moved linked; rm moved; cat linked; ls; touch ../team/shared; stat -c %u linked ../team/shared' \
        '.process.user = {uid: 1000, gid: 1000, additionalGids: [30]}'
    same "$(runcell run "$ID")" one two linked 1000 1000
    workload 'cat /data/own/linked' ".process.user = {uid: 0, gid: 0} | $(with_capabilities DAC_OVERRIDE)"
    run -1 runcell run "$ID"
    contains "$output" "Permission denied"
}
