"""Keeps checking who is speaking during a telephone call. Integrators want `streamd.client`."""

import os

# ONNX Runtime would report to its maker from the moment that it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
