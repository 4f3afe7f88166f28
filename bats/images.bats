#!/usr/bin/env bats
# shellcheck disable=SC2016 # Scripts are for the container's shell.
load helpers
load try
load mocks

# Its second layer deletes a file, and reaches for the host through a link.
setup_file() {
    start_mocks
    mkdir outside first second
    chmod 777 outside
    cp -a "$FIXTURES/bundle${ROOTLESS:+54321}/rootfs/." first
    touch first/deleted second/{.wh.deleted,planted}
    mkdir --mode 555 first/closed
    ln -s "$PWD/outside" first/link
    tar --create --owner 0 --group 0 --file first.tar --directory first .
    tar --create --file second.tar --directory second --transform s,planted,link/planted, .wh.deleted planted
    umoci init --layout layout
    umoci new --image layout:latest
    for layer in first second; do umoci raw add-layer --image layout:latest "$layer.tar"; done
    umoci config --image layout:latest --config.env PATH=/bin --config.env KIND=image
    skopeo --insecure-policy copy --quiet oci:layout:latest oci-archive:oci.tar
    skopeo --insecure-policy copy --quiet oci:layout:latest docker-archive:docker.tar

    mkdir -p "$SITE"/v2/tiny/{blobs,manifests}
    touch "$SITE/v2/index.html"
    for blob in layout/blobs/sha256/*; do cp "$blob" "$SITE/v2/tiny/blobs/sha256:${blob##*/}"; done
    cp "$SITE/v2/tiny/blobs/$(jq --raw-output '.manifests[0].digest' layout/index.json)" "$SITE/v2/tiny/manifests/latest"
    chmod -R a+rX layout ./*.tar
}
teardown_file() { stop_mocks; }

setup() {
    enter_project
    use_mocks
}

LOOK='echo $KIND $PATH; cat kept; ls /deleted /usr 2>&-; echo installed >/closed/new'

@test "an archive is unpacked once, inside its own root, and a run goes on in it" {
    cp "$FIXTURES/mocks/oci.tar" "../odd: name.tar"
    run -0 attempt --image "../odd: name.tar" "$LOOK"
    contains "$output" "runcell: unpacking 2 layers"
    same "$(head -2 <<<"$output")" "image /bin" kept
    same "$(ls -A "$FIXTURES/mocks/outside")" ""
    same "$(attempt --continue 'cat /closed/new' 2>&1)" installed
    same "$(attempt --image "../odd: name.tar" 'ls /closed; echo $KIND' 2>&1)" image

    same "$(keeping prune --older-than 1h)" "removed 0"
    same "$(keeping prune --all)" "removed 3, and 1 image"
}

@test "an image comes from a layout, docker save or a registry, which is asked again only for --pull" {
    only_on host
    for reference in "$FIXTURES/mocks/"{layout,docker.tar} "oci:$FIXTURES/mocks/layout:latest" docker://localhost:8080/tiny; do
        same "$(attempt --image "$reference" "$LOOK")" "image /bin" kept
    done
    use_mocks
    same "$(attempt --image localhost:8080/tiny 'echo $KIND' 2>&1) $(requests_seen)" "image "
    attempt --image localhost:8080/tiny --pull true
    contains "$(requests_seen)" /manifests/latest

    echo junk >../junk.tar
    for reference in docker://localhost:8080/missing ../junk.tar; do
        run -125 keeping try --image "$reference" true
        contains "$output" "--image $reference: "
    done
    [[ ! -e $RECORDS/.images/draft ]]
}
