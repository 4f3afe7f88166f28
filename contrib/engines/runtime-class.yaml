apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata:
  name: runcell
handler: runcell
overhead:
  podFixed:
    # What the host allows a VM that uses 2 GiB on kvm, beyond its containers' limits.
    memory: 160Mi
    cpu: 100m
