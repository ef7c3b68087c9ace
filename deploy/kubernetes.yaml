# First: kubectl create secret generic pith --from-file=token
# Three nodes, and two sidecars that keep two copies of each answer in them.
apiVersion: v1
kind: Service
metadata:
  name: pith
spec:
  clusterIP: None
  # A node serves while it loads. Readiness only paces a rolling update.
  publishNotReadyAddresses: true
  selector: {app: pith}
  ports:
    - {name: native, port: 7484}
    - {name: metrics, port: 9484}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: pith
spec:
  serviceName: pith
  replicas: 3
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: pith}
  template:
    metadata:
      labels: {app: pith}
    spec:
      # Otherwise a service's address could appear in a PITH_* variable.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 600
      securityContext: {runAsNonRoot: true, fsGroup: 7484, fsGroupChangePolicy: OnRootMismatch}
      # The two copies of an answer should not share a machine.
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: pith}
      containers:
        - name: pithd
          image: pith:0.1.0
          env:
            # A pod keeps its name when its address changes, and so keeps its share of the names.
            - name: PITH_NODE_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - {name: PITH_TOKEN_FILE, value: /etc/pith/token}
            - {name: PITH_MEMORY, value: 3GiB}
            - {name: PITH_LOG_FORMAT, value: json}
          ports:
            - {name: native, containerPort: 7484}
            - {name: metrics, containerPort: 9484}
          resources:
            limits: {cpu: "2", memory: 4Gi}
          livenessProbe:
            httpGet: {path: /health, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /ready, port: metrics}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: token, mountPath: /etc/pith, readOnly: true}
            - {name: snapshot, mountPath: /var/lib/pith}
      volumes:
        - name: token
          secret: {secretName: pith}
  volumeClaimTemplates:
    - metadata:
        name: snapshot
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 30Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: pith
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: pith}
---
apiVersion: v1
kind: Service
metadata:
  name: pith-proxy
spec:
  selector: {app: pith-proxy}
  ports:
    - {name: dns, port: 53, targetPort: dns, protocol: UDP}
    - {name: dns-tcp, port: 53, targetPort: dns-tcp}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: pith-proxy
spec:
  replicas: 2
  selector:
    matchLabels: {app: pith-proxy}
  template:
    metadata:
      labels: {app: pith-proxy}
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true}
      containers:
        - name: pith-proxy
          image: pith:0.1.0
          command: [pith-proxy]
          # `kubectl exec deploy/pith-proxy -- pith stats` reads the first three too.
          env:
            - {name: PITH_SERVER, value: "pith:7484"}
            - {name: PITH_COPIES, value: "2"}
            - {name: PITH_TOKEN_FILE, value: /etc/pith/token}
            # Your resolver: a Service, or 127.0.0.1 with its port if you add it to this pod.
            - {name: PITH_UPSTREAM, value: "resolver:53"}
            - {name: PITH_LISTEN, value: "0.0.0.0:5300"}
            - {name: PITH_METRICS_LISTEN, value: "0.0.0.0:9485"}
            - {name: PITH_LOG_FORMAT, value: json}
          ports:
            - {name: dns, containerPort: 5300, protocol: UDP}
            - {name: dns-tcp, containerPort: 5300}
            - {name: metrics, containerPort: 9485}
          resources:
            limits: {cpu: "2", memory: 512Mi}
          livenessProbe:
            httpGet: {path: /health, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /ready, port: metrics}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: token, mountPath: /etc/pith, readOnly: true}
      volumes:
        - name: token
          secret: {secretName: pith}
