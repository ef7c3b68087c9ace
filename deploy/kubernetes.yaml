# First: kubectl create secret generic pith --from-file=token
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
      containers:
        - name: pithd
          image: pith:0.1.0
          env:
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
