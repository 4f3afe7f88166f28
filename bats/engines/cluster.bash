# shellcheck shell=bash
# A Kubernetes cluster of one node, with no scheduler or controllers: each pod names its node.

# The kubelet would set these for the whole of the real machine. It is given copies to write to.
shield_sysctls() {
    local name copy
    for name in vm/{overcommit_memory,panic_on_oom} kernel/{panic,panic_on_oops,keys/root_maxkeys,keys/root_maxbytes}; do
        copy=$(mktemp)
        cat "/proc/sys/$name" >"$copy"
        mount --bind "$copy" "/proc/sys/$name"
    done
}

# In the newest version of the file that this containerd knows.
configure_containerd() {
    local plugins
    plugins=$(dirname "$("$TOP/test/locate" host-local)")
    if [[ $(containerd --version) =~ \ v?1\. ]]; then
        cat "$CONTRIB/containerd.toml"
        printf '%s\n' '[plugins."io.containerd.grpc.v1.cri"]' "sandbox_image = '$IMAGE'" "cni = {bin_dir = '$plugins'}"
    else
        cat "$CONTRIB/containerd-v3.toml"
        printf '%s\n' '[plugins."io.containerd.cri.v1.images".pinned_images]' "sandbox = '$IMAGE'" \
            '[plugins."io.containerd.cri.v1.runtime"]' "cni = {bin_dirs = ['$plugins']}"
    fi
    printf '%s = true\n' restrict_oom_score_adj disable_hugetlb_controller disable_apparmor
}

# The kubelet asks containerd, which answers for its default runtime.
use_systemd_driver() {
    sed -i '/^SystemdCgroup/s/false/true/' "$1"
    printf '%s\n' '[plugins."io.containerd.cri.v1.runtime".containerd.runtimes.runc]' \
        'runtime_type = "io.containerd.runc.v2"' 'options = {SystemdCgroup = true}' >>"$1"
}

start_cri() {
    mkdir /etc/cni/net.d
    jq --null-input '{cniVersion: "0.4.0", name: "pods", plugins: [{type: "bridge", isDefaultGateway: true,
        ipam: {type: "host-local", subnet: "10.88.0.0/24"}}]}' >/etc/cni/net.d/pods.conflist
    configure_containerd >/etc/containerd/config.toml
    [[ $DRIVER != systemd ]] || use_systemd_driver /etc/containerd/config.toml
    daemon containerd
    eventually ctr --namespace k8s.io image import image.tar
}

start_control_plane() {
    daemon etcd --data-dir etcd
    openssl genrsa -out accounts.key 2048
    echo secret,admin,1,system:masters >tokens.csv
    daemon kube-apiserver --etcd-servers http://127.0.0.1:2379 --cert-dir certificates --advertise-address "$OUTSIDE" \
        --token-auth-file tokens.csv --service-account-{,signing-}key-file=accounts.key \
        --service-account-issuer tests --service-cluster-ip-range 10.96.0.0/24 --disable-admission-plugins ServiceAccount
    kubectl config set-cluster tests --server https://127.0.0.1:6443 --insecure-skip-tls-verify
    kubectl config set-credentials admin --token secret
    kubectl config set-context tests --cluster tests --user admin
    kubectl config use-context tests
    eventually kubectl get namespace default
}

start_kubelet() {
    # shellcheck disable=SC2016 # The variable is jq's.
    jq --null-input --argjson cpus "$(nproc)" '{apiVersion: "kubelet.config.k8s.io/v1beta1", kind: "KubeletConfiguration",
        enforceNodeAllocatable: [], failSwapOn: false, oomScoreAdj: 0, syncFrequency: "2s", evictionHard: {},
        imageGCHighThresholdPercent: 100, localStorageCapacityIsolation: false,
        featureGates: {KubeletCrashLoopBackOffMax: true}, crashLoopBackOff: {maxContainerRestartPeriod: "2s"},
        authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}, authorization: {mode: "AlwaysAllow"}}
        + if $cpus > 1 then {cpuManagerPolicy: "static", reservedSystemCPUs: "0"} else {} end' >kubelet.json
    daemon kubelet --config kubelet.json --kubeconfig .kube/config --hostname-override "$OUTSIDE" --node-ip "$OUTSIDE"
    eventually kubectl wait --for condition=Ready "node/$OUTSIDE"
}

set_up_kubernetes() {
    shield_sysctls
    start_cri
    start_control_plane
    start_kubelet
    kubectl apply --filename "$CONTRIB/runtime-class.yaml"
    [[ $WAY != software ]] || kubectl patch runtimeclass runcell --patch '{"overhead": {"podFixed": {"memory": "384Mi"}}}'
}
