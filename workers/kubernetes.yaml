# kubectl create secret generic queuety --from-literal=redis-url=redis://...
# Build workers/Dockerfile, push it, and put its name in `image`.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: queuety-worker
spec:
  replicas: 2
  strategy:
    rollingUpdate:
      maxUnavailable: 0
  selector:
    matchLabels:
      app: queuety-worker
  template:
    metadata:
      labels:
        app: queuety-worker
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8378"
    spec:
      # Above --grace, with time to hand back what is left.
      terminationGracePeriodSeconds: 40
      automountServiceAccountToken: false
      containers:
        - name: worker
          image: queuety-worker:0.2.0
          command: [queuety, worker, "main:app"]
          args: [--grace, "25", --health-host, 0.0.0.0, --health-port, "8378", --metrics]
          env:
            - name: QUEUETY_REDIS_URL
              valueFrom:
                secretKeyRef:
                  name: queuety
                  key: redis-url
          ports:
            - name: health
              containerPort: 8378
          # A rollout goes on only once the new worker has reached Redis.
          readinessProbe:
            httpGet:
              path: /health
              port: health
            periodSeconds: 5
          # Not /health: a restart does not mend a Redis outage.
          livenessProbe:
            httpGet:
              path: /live
              port: health
            initialDelaySeconds: 10
            periodSeconds: 10
          resources:
            requests:
              cpu: 500m
              memory: 256Mi
            limits:
              memory: 512Mi
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
