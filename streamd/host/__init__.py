"""The machine that streamd runs on: its users and keys, cores, network addresses and logs."""
