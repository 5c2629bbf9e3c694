apiVersion: v1
kind: ServiceAccount
metadata:
  name: hutchd
  namespace: hutch
---
# All that hutchd may do. It has no right in its own namespace, and none to the cluster.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: hutchd
  namespace: hutch-sandboxes
rules:
  - apiGroups: [""]
    resources: [pods, persistentvolumeclaims]
    verbs: [create, get, list, update, delete]
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [create, get] # a WebSocket begins as a GET
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: hutchd
  namespace: hutch-sandboxes
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: hutchd
subjects:
  - kind: ServiceAccount
    name: hutchd
    namespace: hutch
