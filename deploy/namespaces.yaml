apiVersion: v1
kind: Namespace
metadata:
  name: hutch
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: Namespace
metadata:
  name: hutch-sandboxes
  labels:
    # One container of each pod needs NET_ADMIN, to take the pod off the network, and `baseline` forbids that.
    pod-security.kubernetes.io/enforce: privileged
