# A sandbox needs no network: its connections leave by the exec stream, through hutchd's gate.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: deny-all
  namespace: hutch-sandboxes
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
