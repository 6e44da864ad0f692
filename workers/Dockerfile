# Build from the repository's root: docker build -f workers/Dockerfile -t queuety-worker .
FROM python:3.13-slim

COPY pyproject.toml README.md LICENSE /src/
COPY queuety_async /src/queuety_async
RUN pip install --no-cache-dir "/src[uvloop,prometheus]"

WORKDIR /app
COPY workers/main.py .
ENV PYTHONUNBUFFERED=1
USER 65534:65534
CMD ["queuety", "worker", "main:app"]
