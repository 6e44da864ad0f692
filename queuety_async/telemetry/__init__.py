"""Prometheus metrics (`metrics`) and OpenTelemetry spans (`tracing`). Each needs its extra."""
