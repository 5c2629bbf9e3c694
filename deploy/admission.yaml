# The Role lets hutchd make pods, and no Pod Security level holds in their namespace.
# Without this, hutchd's token would be as good as root on every node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: hutch-sandboxes
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods]
        operations: [CREATE]
  variables:
    - name: containers
      expression: object.spec.containers + object.spec.?initContainers.orValue([])
  validations:
    - message: a sandbox shares no namespace or port with its node
      expression: >-
        !object.spec.?hostNetwork.orValue(false) && !object.spec.?hostPID.orValue(false) && !object.spec.?hostIPC.orValue(false) &&
        variables.containers.all(c, c.?ports.orValue([]).all(p, !has(p.hostPort)))
    - message: a sandbox mounts only claims and empty folders, so no token either
      expression: object.spec.?volumes.orValue([]).all(v, has(v.persistentVolumeClaim) || has(v.emptyDir))
    - message: a sandbox is not privileged
      expression: variables.containers.all(c, !c.?securityContext.?privileged.orValue(false))
    - message: a sandbox adds only the capabilities that hutch uses
      expression: >-
        variables.containers.all(c, c.?securityContext.?capabilities.?add.orValue([]).all(name,
        name in ['CHOWN', 'DAC_OVERRIDE', 'FOWNER', 'NET_ADMIN', 'SETGID', 'SETUID']))
    - message: a sandbox keeps the runtime's seccomp profile
      expression: >-
        object.spec.?securityContext.?seccompProfile.?type.orValue('') == 'RuntimeDefault' &&
        variables.containers.all(c, c.?securityContext.?seccompProfile.?type.orValue('RuntimeDefault') == 'RuntimeDefault')
    - message: a sandbox sets no AppArmor profile, SELinux label or proc mount
      expression: >-
        !has(object.spec.securityContext.appArmorProfile) && !has(object.spec.securityContext.seLinuxOptions) &&
        variables.containers.all(c, !c.?securityContext.?appArmorProfile.hasValue() && !c.?securityContext.?seLinuxOptions.hasValue() &&
        c.?securityContext.?procMount.orValue('Default') == 'Default')
    - message: a sandbox reads no Secret
      expression: >-
        variables.containers.all(c, !has(c.envFrom) && c.?env.orValue([]).all(e, !e.?valueFrom.?secretKeyRef.hasValue()))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: hutch-sandboxes
spec:
  policyName: hutch-sandboxes
  validationActions: [Deny]
  matchResources:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: hutch-sandboxes}
