# SPDX-License-Identifier: GPL-2.0
"""When a routed guest's addresses must wait for the host's network manager."""

from __future__ import annotations

import contextlib
import re

from ..base import links
from ..base.errors import Error
from ..base.steps import Run, until_changed
from .recipe import Recipe
from .routed import Routed

# Of NetworkManager's device states. Those between lead up to the second.
UNMANAGED, ACTIVATED = 10, 100


def _is_bare(recipe: Recipe) -> bool:
    return isinstance(recipe, Routed) and all(
        links.is_link_local(own.ip) for link in links.links_of(recipe.netdev)
        for own in links.own_on(link.name))


@until_changed
def _state(netdev: str) -> int:
    with contextlib.suppress(Error):
        if number := re.match(r"\d+", Run("nmcli", "-g", "GENERAL.STATE",
                                          "device", "show", netdev)()):
            return int(number[0])
    return UNMANAGED


def may_add_addresses(recipe: Recipe) -> bool:
    """Whether a manager may yet give the interface the host's own."""
    return _is_bare(recipe) and _state(recipe.netdev) != ACTIVATED


def would_give_up(recipe: Recipe) -> bool:
    """Whether a guest's address would keep the host from getting its own.

    NetworkManager takes a foreign address on an interface that it has yet to
    activate for another program's configuration, and leaves that alone.
    """
    return _is_bare(recipe) and UNMANAGED < _state(recipe.netdev) < ACTIVATED
