"""OpenTelemetry, by its GenAI conventions. Only `telemetry=True` imports this."""
