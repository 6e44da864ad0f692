"""Prometheus metrics and OpenTelemetry spans, each behind an extra."""
