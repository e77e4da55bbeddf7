"""Finds, checks and saves the models: a site's own in the state folder, or else the package's."""

from streamd.models.networks import save_network
from streamd.models.profiles import (
    assemble,
    load_ladder,
    load_profile,
    profile_name,
    read_parts,
    save_profile,
)
from streamd.shipped import SHIPPED

__all__ = [
    "SHIPPED",
    "assemble",
    "load_ladder",
    "load_profile",
    "profile_name",
    "read_parts",
    "save_network",
    "save_profile",
]
