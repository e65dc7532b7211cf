"""Reads back what the display layer writes."""

import gzip
import json
import struct

import numpy as np

from jaxmagic._src.display import view as v


def unpack(packed):
    """What js/src/wire.ts does."""
    data = gzip.decompress(packed) if packed[:2] == b"\x1f\x8b" else packed
    _, length = struct.unpack_from("<II", data)

    def with_arrays(node):
        if "$array" not in node:
            return node
        offset = 8 + length + node["offset"]
        assert offset % 8 == 0
        return np.frombuffer(data, node["$array"], node["length"], offset)

    return json.loads(data[8 : 8 + length], object_hook=with_arrays)


def blocks_of(view, *titles):
    """The blocks of a tab, or of one of the choices in it."""
    tabs = view.tabs
    for title in titles:
        blocks = next(tab.blocks for tab in tabs if tab.title == title)
        tabs = blocks[0].options if isinstance(blocks[0], v.Choice) else ()
    return blocks


def table_of(view, *titles):
    return next(block for block in blocks_of(view, *titles) if isinstance(block, v.Table))


def cells(table, *titles):
    by_title = {column.title: column.values for column in table.columns}
    return list(zip(*(by_title[title] for title in titles), strict=True))
