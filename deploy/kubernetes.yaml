# The workers of one site, east. docs/production.md says what to change, and how to make the secret.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: millrace-worker
spec:
  replicas: 3
  serviceName: millrace-worker
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: millrace-worker}
  template:
    metadata:
      labels: {app: millrace-worker}
    spec:
      # A worker that is asked to stop takes at most 25 seconds.
      terminationGracePeriodSeconds: 30
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 65532, runAsGroup: 65532, fsGroup: 65532, fsGroupChangePolicy: OnRootMismatch}
      containers:
        - name: worker
          image: millrace:latest
          args:
            - worker
            - --temporal=temporal-frontend:7233
            - --namespace=millrace
            - --cluster-key=/secrets/cluster.key
            - --site=east
            - --certificate=/secrets/east.pem
            - --name=$(POD_NAME)
            - --listen=:7421
            - --advertise=$(POD_IP)
            - --advertise-public=east.example.com:7421
            - --data=/data/worker
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
          ports:
            - {name: peers, containerPort: 7421}
          readinessProbe:
            tcpSocket: {port: peers}
          resources:
            requests: {cpu: "2", memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: secrets, mountPath: /secrets, readOnly: true}
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: secrets, secret: {secretName: millrace, defaultMode: 0440}}
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: millrace-worker
spec:
  clusterIP: None
  selector: {app: millrace-worker}
  ports:
    - {name: peers, port: 7421}
---
# What east.example.com leads to. Any worker of a site can serve another site, so they share it. One site alone needs none.
apiVersion: v1
kind: Service
metadata:
  name: millrace-link
spec:
  type: LoadBalancer
  selector: {app: millrace-worker}
  ports:
    - {name: peers, port: 7421}
