# Needs two secrets:
#   cutlayer         REDIS_URL, DATABASE_URL, CUTLAYER_STORE, CUTLAYER_PUBLISHER and the store's credentials
#   cutlayer-scaler  key: a server key, for KEDA
apiVersion: apps/v1
kind: Deployment
metadata: { name: cutlayer-web }
spec:
  replicas: 2
  selector: { matchLabels: { app: cutlayer-web } }
  template:
    metadata: { labels: { app: cutlayer-web } }
    spec:
      terminationGracePeriodSeconds: 40
      securityContext: { runAsNonRoot: true }
      containers:
        - name: web
          image: cutlayer-web
          envFrom: [{ secretRef: { name: cutlayer } }]
          ports: [{ containerPort: 8000 }]
          # The container also runs a mover, which takes ended jobs to the ledger.
          resources: { requests: { cpu: 600m, memory: 384Mi } }
          readinessProbe: { httpGet: { path: /readyz, port: 8000 }, periodSeconds: 2, timeoutSeconds: 3 }
          livenessProbe: { httpGet: { path: /healthz, port: 8000 }, initialDelaySeconds: 10, timeoutSeconds: 5 }
          # Long enough for traffic to move away, and for the longest wait to be answered.
          lifecycle: { preStop: { exec: { command: ["sleep", "30"] } } }
---
apiVersion: v1
kind: Service
metadata: { name: cutlayer }
spec:
  selector: { app: cutlayer-web }
  ports: [{ port: 8000 }]
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: cutlayer-webhooks }
spec:
  selector: { matchLabels: { app: cutlayer-webhooks } }
  template:
    metadata: { labels: { app: cutlayer-webhooks } }
    spec:
      securityContext: { runAsNonRoot: true }
      containers:
        - name: webhooks
          image: cutlayer-web
          args: ["webhooks"]
          envFrom: [{ secretRef: { name: cutlayer } }]
          resources: { requests: { cpu: 100m, memory: 128Mi } }
---
# One of these, and one ScaledObject, for each pool. A worker needs no probe: it restarts its own hung process.
apiVersion: apps/v1
kind: Deployment
metadata: { name: cutlayer-worker }
spec:
  selector: { matchLabels: { app: cutlayer-worker } }
  template:
    metadata: { labels: { app: cutlayer-worker } }
    spec:
      # The longest that a batch may run, and a little more, so that a running batch can finish.
      terminationGracePeriodSeconds: 620
      securityContext: { runAsNonRoot: true }
      containers:
        - name: worker
          image: cutlayer-worker
          args: ["worker", "--device", "cuda", "--pool", "default"]
          envFrom: [{ secretRef: { name: cutlayer } }]
          resources: { requests: { cpu: "2", memory: 4Gi }, limits: { nvidia.com/gpu: 1 } }
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata: { name: cutlayer }
spec:
  secretTargetRef: [{ parameter: token, name: cutlayer-scaler, key: key }]
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: { name: cutlayer-worker }
spec:
  scaleTargetRef: { name: cutlayer-worker }
  minReplicaCount: 0
  maxReplicaCount: 16
  pollingInterval: 5
  triggers:
    - type: metrics-api
      authenticationRef: { name: cutlayer }
      metadata:
        # KEDA calls from its own namespace, so this names ours.
        url: http://cutlayer.default:8000/v1/pools/default
        # `unfinished` is nearly always 0 while workers keep up. `demand` stays at 1 or more while jobs arrive.
        valueLocation: demand
        targetValue: "500"
        authMode: bearer
