#!/usr/bin/env bats
# shellcheck disable=SC2016 # Scripts are for the container's shell.
load helpers

# create_pod MEMBERS [METADATA]: those of its spec, in jq. `script(NAME; SCRIPT)` is a container, and
# `mounts(NAME)` gives one a volume at /NAME.
create_pod() {
    jq --null-input --arg name "$NAME" '
        def script($name; $text): {$name, image: env.IMAGE, imagePullPolicy: "Never", command: ["sh", "-c", $text]};
        def mounts($name): .volumeMounts += [{$name, mountPath: "/\($name)"}];
        {apiVersion: "v1", kind: "Pod", metadata: {$name, annotations: {'"${2:-}"'}},
         spec: ({runtimeClassName: "runcell", nodeName: env.OUTSIDE} + {'"$1"'})}' | kubectl create --filename -
}

await_ready() { kubectl wait --for condition=Ready --timeout "${PATIENCE:-120}s" "pod/$NAME" || { kubectl describe pod "$NAME" && false; }; }
pod() { kubectl get pod "$NAME" --output json | jq --raw-output "$1"; }
status_of() { pod ".status.containerStatuses[] | select(.name == \"$1\") | $2"; }
within() { kubectl exec "$NAME" --container "$1" -- sh -c "$2"; }

# bats test_tags=containerd2,hosts
@test "a pod's containers share a kernel, a loopback, ipc and volumes, after its init container" {
    create_pod 'volumes: [{name: "work", emptyDir: {}}],
        initContainers: [script("init"; "echo prepared >/work/file") | mounts("work")],
        containers: [script("server"; "netcheck serve unix:/work/socket & exec netcheck serve tcp:127.0.0.1:80"),
                     script("client"; "cat /work/file; exec sleep 600") | mounts("work")]'
    await_ready
    is_expected_kernel "$(within client 'uname -r')"
    eventually prints prepared kubectl logs "$NAME" --container client
    eventually prints "from 127.0.0.1" within client 'netcheck call tcp:127.0.0.1:80'
    eventually prints "from 0:0" within client 'netcheck call unix:/work/socket'
    within server 'touch /dev/mqueue/queue; cat /proc/sys/kernel/random/boot_id >/dev/shm/boot'
    same "$(within client 'cmp /dev/shm/boot /proc/sys/kernel/random/boot_id; hostname; ls /dev/mqueue; pidof netcheck | wc -l')" \
        "$NAME" queue 0
    same "$(within client 'echo far | nc outside.test 7')" "from $(pod .status.podIP)" far
    run -4 kubectl exec -i "$NAME" --container client -- sh -c 'cat; exit 4' <<<typed
    same "${lines[0]}" typed
}

@test "probes pass and fail, and a container restarts without its pod" {
    create_pod 'containers: [
        script("web"; "echo page >/tmp/index.html; exec httpd -f -h /tmp") + {
            startupProbe: {tcpSocket: {port: 80}, periodSeconds: 1, timeoutSeconds: 30, failureThreshold: 100},
            readinessProbe: {httpGet: {port: 80}, periodSeconds: 1, timeoutSeconds: 30}},
        script("worker"; "exec sleep 600") + {livenessProbe: {exec: {command: ["test", "!", "-e", "/tmp/ill"]},
            periodSeconds: 1, timeoutSeconds: 30, failureThreshold: 1, terminationGracePeriodSeconds: 1}}]'
    await_ready
    within web 'touch /dev/shm/kept'
    within worker 'touch /tmp/ill'
    eventually prints "1 true" status_of worker '"\(.restartCount) \(.ready)"'
    same "$(status_of web .restartCount) $(within worker 'ls /dev/shm')" "0 kept"

    within web 'rm /tmp/index.html'
    eventually prints false status_of web .ready
}

@test "port-forward reaches a server on the pod's loopback, and a ConfigMap's update its volume" {
    kubectl create configmap "$NAME" --from-literal word=old
    create_pod 'volumes: [{name: "words", configMap: {$name}}],
        containers: [script("server"; "exec netcheck serve tcp:127.0.0.1:80") | mounts("words")]'
    await_ready
    forward() {
        kubectl port-forward "pod/$NAME" 8084:80 &>forward.log 3>&- &
        eventually grep -q Forwarding forward.log
        netcheck call tcp:127.0.0.1:8084 100000 && kill $!
    }
    eventually forward # It ends if it comes before the server.

    same "$(within server 'cat /words/word')" old
    kubectl patch configmap "$NAME" --patch '{"data": {"word": "new"}}'
    eventually prints new within server 'cat /words/word'
}

@test "a pod has the overhead and the size that it should, and only the offender dies of its limit" {
    create_pod 'restartPolicy: "Never", containers: [
        script("idle"; "exec sleep 600") + {resources: {limits: {memory: "192Mi", cpu: "600m"}, requests: {cpu: "10m"}}},
        script("greedy"; "exec dd if=/dev/zero of=/dev/null bs=100M count=1")
            + {resources: {limits: {memory: "32Mi", cpu: "600m"}, requests: {cpu: "10m"}}}]'
    eventually prints "137 OOMKilled" status_of greedy '.state.terminated | "\(.exitCode) \(.reason)"'
    same "$(pod .spec.overhead.cpu)" 100m
    within idle 'dd if=/dev/zero of=/dev/null bs=150M count=1'
    same "$(within idle 'nproc; grep MemTotal /proc/meminfo')" "$(nproc)" "$(grep MemTotal /proc/meminfo)"
}

@test "a sidecar starts before the others, and restarts without them" {
    create_pod 'initContainers: [script("sidecar"; "netcheck serve tcp:127.0.0.1:80 & until [ -e /tmp/end ]; do sleep 0.2; done")
            + {restartPolicy: "Always"}],
        containers: [script("main"; "exec sleep 600")]'
    await_ready
    within sidecar 'touch /tmp/end' || true
    eventually prints "1 true" pod '.status.initContainerStatuses[0] | "\(.restartCount) \(.ready)"'
    eventually prints "from 127.0.0.1" within main 'netcheck call tcp:127.0.0.1:80'
    same "$(status_of main .restartCount)" 0
}

# bats test_tags=hosts
@test "a pod is resized in place" {
    create_pod 'containers: [script("main"; "exec sleep 600") + {resources: {limits: {memory: "64Mi", cpu: "900m"}, requests: {cpu: "10m", memory: "32Mi"}}}]'
    await_ready
    kubectl patch pod "$NAME" --subresource resize \
        --patch '{"spec": {"containers": [{"name": "main", "resources": {"limits": {"memory": "900Mi"}}}]}}'
    eventually prints 900Mi status_of main .resources.limits.memory
    within main 'dd if=/dev/zero of=/dev/null bs=700M count=1'
    same "$(status_of main .restartCount)" 0
}

@test "the static CPU manager gives a container a processor of its own" {
    [[ $(nproc) -gt 1 ]] || skip "the one processor is reserved for the system"
    # The usual overhead would not fit beside it on two processors.
    kubectl get runtimeclass runcell --output json | jq '.metadata = {name: "lean"} | del(.overhead.podFixed.cpu)' | kubectl create --filename -
    create_pod 'runtimeClassName: "lean", containers: [script("pinned"; "exec sleep 600") + {resources: {limits: {memory: "64Mi", cpu: "1"}}}]'
    await_ready
    same "$(within pinned nproc)" 1
    given=$(jq --raw-output '.entries[].pinned' /var/lib/kubelet/cpu_manager_state)
    [[ $WAY == host ]] && program="sleep" || program="runcell-monitor"
    for pid in $(pgrep --exact "$program"); do cut -f2 <(grep Cpus_allowed_list "/proc/$pid/status"); done | grep -x "$given"
}

# bats test_tags=containerd2
@test "a pod's annotation sizes its VM" {
    only_in_vm
    create_pod 'containers: [script("idle"; "exec sleep 600")]' '"runcell.cpus": "3"'
    await_ready
    same "$(within idle 'grep -c ^processor /proc/cpuinfo')" 3 # The container's cpuset may give it fewer.
}

@test "the manual's example runs" {
    ctr --namespace k8s.io image tag "$IMAGE" docker.io/library/busybox:1
    (cd "$MANUAL" && example docs/engines/kubernetes.md "kubectl run" | bash -e)
    # This cluster has no scheduler.
    jq --null-input '{apiVersion: "v1", kind: "Binding", metadata: {name: "first"}, target: {name: env.OUTSIDE}}' | kubectl create --filename -
    kubectl wait --for 'jsonpath={.status.phase}=Succeeded' --timeout 120s pod/first
    is_expected_kernel "$(kubectl logs first)"
}
