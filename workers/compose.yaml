# QUEUETY_REDIS_URL=redis://... docker compose -f workers/compose.yaml up --build
services:
  worker:
    build:
      context: ..
      dockerfile: workers/Dockerfile
    command: [queuety, worker, "main:app", --processes, "2", --grace, "25", --health-port, "8378"]
    environment:
      QUEUETY_REDIS_URL: ${QUEUETY_REDIS_URL:?set it to the URL of your Redis}
    init: true
    restart: unless-stopped
    # Above --grace, with time to hand back what is left.
    stop_grace_period: 40s
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - >-
          import http.client; probe = http.client.HTTPConnection('127.0.0.1', 8378);
          probe.request('GET', '/health'); raise SystemExit(probe.getresponse().status != 200)
      interval: 10s
      timeout: 5s
      start_period: 30s
