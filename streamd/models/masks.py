"""Makes CAM++ faster without changing its answers.

Each of its 52 layers has a mask, which it works out for every frame from the mean of all frames and
the mean of that frame's segment of two seconds. Here it is worked out once for each segment.
"""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from typing import NamedTuple

import numpy as np
import onnx
from onnx import NodeProto
from onnx.helper import make_node

from streamd_pipeline.frontend.onnx import Network
from streamd_pipeline.units import Floats

_MASK = ("Sigmoid", "Conv", "Relu", "Conv", "Add")
"""From a mask back to the sum of the two means."""
_SPREAD = ("Slice", "Reshape", "Expand", "Unsqueeze", "AveragePool")
"""From the segment's mean at each frame back to the means of the segments."""


class _Mask(NamedTuple):
    pool: NodeProto
    add: NodeProto
    sigmoid: NodeProto


def masks_by_segment(model: onnx.ModelProto, example: Floats) -> onnx.ModelProto:
    """A network that has no such masks, or would answer otherwise, is returned as it is."""
    changed = deepcopy(model)
    if not (masks := list(_masks(changed.graph))):
        return model
    ahead = {masks[0].add.output[0]: _matrices(masks[0].pool)}
    for pool, add, sigmoid in masks:
        add.CopyFrom(make_node("MatMul", [pool.input[0], "to_segments"], add.output))
        (mask,) = sigmoid.output
        small = f"{mask}/by_segment"
        ahead[mask] = [make_node("Sigmoid", sigmoid.input, [small])]
        sigmoid.CopyFrom(make_node("MatMul", [small, "to_frames"], [mask]))
    nodes = [n for node in changed.graph.node for n in (*ahead.get(node.output[0], ()), node)]
    needed = deepcopy(_needed(nodes, {output.name for output in changed.graph.output}))
    del changed.graph.node[:]
    changed.graph.node.extend(needed)
    return changed if _answer_alike(model, changed, example) else model


def _masks(graph: onnx.GraphProto) -> Iterator[_Mask]:
    makers = {output: node for node in graph.node for output in node.output}

    def last_of(name: str, kinds: Sequence[str]) -> NodeProto | None:
        """Follows first inputs back through nodes of these kinds."""
        node = makers.get(name)
        if not node or node.op_type != kinds[0]:
            return None
        return last_of(node.input[0], kinds[1:]) if kinds[1:] else node

    for node in graph.node:
        if (add := last_of(node.output[0], _MASK)) and (pool := last_of(add.input[1], _SPREAD)):
            yield _Mask(pool, add, node)


def _matrices(pool: NodeProto) -> list[NodeProto]:
    """Both means are linear, so taking them of an identity matrix gives a matrix for all layers."""
    nodes = [
        make_node("Shape", pool.input, ["frames/shape"]),
        make_node("Constant", [], ["frames/last"], value_ints=[2, 2]),
        make_node("Gather", ["frames/shape", "frames/last"], ["frames/square"]),
        make_node("ConstantOfShape", ["frames/square"], ["frames/zeros"]),
        make_node("EyeLike", ["frames/zeros"], ["frames/eye"]),
        make_node("Constant", [], ["frames/one"], value_ints=[1, 1, 1]),
        make_node("Expand", ["frames/eye", "frames/one"], ["frames/batch"]),
        make_node("GlobalAveragePool", ["frames/batch"], ["frames/mean"]),
        pooling := make_node("AveragePool", ["frames/batch"], ["frames/pooled"]),
        make_node("Add", ["frames/pooled", "frames/mean"], ["to_segments"]),
        make_node("Sign", ["frames/pooled"], ["frames/segment"]),
        make_node("Transpose", ["frames/segment"], ["to_frames"], perm=[0, 2, 1]),
    ]
    pooling.attribute.extend(pool.attribute)
    return nodes


def _needed(nodes: Sequence[NodeProto], wanted: set[str]) -> list[NodeProto]:
    kept = []
    for node in reversed(nodes):
        if not wanted.isdisjoint(node.output):
            wanted.update(node.input)
            kept.append(node)
    return kept[::-1]


def _answer_alike(model: onnx.ModelProto, changed: onnx.ModelProto, example: Floats) -> bool:
    """Strided layers round in different ways, which only a run of neighbouring lengths shows."""
    lengths = [len(example), *range(len(example) // 3, len(example) // 3 + 4)]
    old = Network(model.SerializeToString())
    try:
        new = Network(changed.SerializeToString())
        return all(np.allclose(new(example[:n]), old(example[:n]), atol=1e-3) for n in lengths)
    except Exception:  # ONNX Runtime's errors share no base class
        return False
