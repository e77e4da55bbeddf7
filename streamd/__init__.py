"""Keeps checking who is speaking during a telephone call. Integrators want `streamd.client`."""
