"""Samples in, decisions out. Nothing here touches a socket, a file, a clock or the environment."""
