"""The daemon's main process: sockets, calls and the store, on one event loop. It runs no model."""
