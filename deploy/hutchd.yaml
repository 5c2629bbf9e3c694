apiVersion: v1
kind: ConfigMap
metadata:
  name: hutchd
  namespace: hutch
data:
  config.toml: |
    [kubernetes]
    guest-image = "registry.example.com/hutch:1" # the same as the Deployment's
    namespace = "hutch-sandboxes"
  policy.toml: |
    backend = "kubernetes:debian:12"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hutchd
  namespace: hutch
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: hutchd}
  template:
    metadata:
      labels: {app.kubernetes.io/name: hutchd}
    spec:
      serviceAccountName: hutchd
      # Or the Service's name would give it variables that begin with HUTCHD_.
      enableServiceLinks: false
      # Keepers are detached from hutchd. This way the pod's own first process reaps them.
      shareProcessNamespace: true
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: hutchd}
      containers:
        - name: hutchd
          image: registry.example.com/hutch:1
          args:
            - --listen=0.0.0.0:8790
            - --insecure # TLS ends at your ingress
            - --url=https://hutch.example.com
            - --replica-url=http://$(POD_IP):8790
            - --key-file=/etc/hutch-keys/keys
            - --policy=/etc/hutch/policy.toml
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - name: HUTCHD_DATABASE
              valueFrom: {secretKeyRef: {name: hutchd, key: database}}
            - name: HUTCHD_API_KEY
              valueFrom: {secretKeyRef: {name: hutchd, key: api-key}}
            - {name: XDG_CONFIG_HOME, value: /etc}
          ports:
            - {name: http, containerPort: 8790}
          readinessProbe:
            httpGet: {path: /livez, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /livez, port: http}
            timeoutSeconds: 5
            # A restart ends every keeper of this replica, so it is a last resort.
            failureThreshold: 12
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: home, mountPath: /home/hutch}
            - {name: tmp, mountPath: /tmp}
            - {name: config, mountPath: /etc/hutch, readOnly: true}
            - {name: keys, mountPath: /etc/hutch-keys, readOnly: true}
      volumes:
        # What must last is in the database, and on the sandboxes' volumes.
        - {name: home, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        - {name: config, configMap: {name: hutchd}}
        - name: keys
          secret:
            secretName: hutchd
            defaultMode: 0440
            items: [{key: keys, path: keys}]
---
apiVersion: v1
kind: Service
metadata:
  name: hutchd
  namespace: hutch
spec:
  selector: {app.kubernetes.io/name: hutchd}
  ports:
    - {name: http, port: 80, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: hutchd
  namespace: hutch
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: hutchd}
