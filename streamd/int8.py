"""Makes an ONNX network about twice as fast, by running its large convolutions in 8 bits."""

import logging
import tempfile
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
from onnxruntime.quantization import QuantFormat, QuantType, quantize_static
from scipy.signal import butter, lfilter

from streamd.audio import read_audio
from streamd.demo import VOICES
from streamd_pipeline.frontend.onnx import Network
from streamd_pipeline.scoring.backend import unit
from streamd_pipeline.units import SAMPLE_RATE, Floats, Pcm, to_float, to_pcm

log = logging.getLogger(__name__)

_FEWEST_WEIGHTS, _FEWEST_POOLS = 9000, 10
_LEAST_COSINE = 0.975


def example_speech() -> list[Pcm]:
    """The bundled voices, as they are and as a noisy line has them."""
    rng, examples = np.random.default_rng(0), []
    band = butter(4, [300, 3400], "bandpass", fs=SAMPLE_RATE)
    for path in sorted(VOICES.glob("*.ogg")):
        first, *others = to_float(read_audio(path)[5 * SAMPLE_RATE : 14 * SAMPLE_RATE]).reshape(
            3, -1
        )
        examples.append(to_pcm(first))
        for clean, noise in zip(others, (0.1, 0.02), strict=True):
            examples.append(to_pcm(lfilter(*band, rng.normal(clean, noise * clean.std()))))
    return examples


def quantised(model: bytes, examples: Sequence[Floats]) -> bytes:
    """Half of the examples set the ranges. If the others come out changed, the model stays."""
    loaded = onnx.load_from_string(model)
    if not (nodes := _worth_it(graph := loaded.graph)):
        return model
    _pool_by_matrix(graph)
    feeds = ({graph.input[0].name: features[None]} for features in examples[::2])
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        onnx.save(loaded, source)
        logging.disable(logging.WARNING)  # the library's advice is not for our users
        try:
            quantize_static(
                source,
                target,
                SimpleNamespace(get_next=lambda: next(feeds, None)),
                QuantFormat.QOperator,
                ["Conv", "Relu", "Add"],
                per_channel=True,
                reduce_range=True,  # or sums saturate on processors without VNNI
                activation_type=QuantType.QUInt8,
                nodes_to_quantize=nodes,
            )
        finally:
            logging.disable(logging.NOTSET)
        faster = target.read_bytes()
    old, new = (unit(np.array([*map(Network(m), examples[1::2])])) for m in (model, faster))
    if not (cosine := float((old * new).sum(1).mean())) >= _LEAST_COSINE:
        log.warning("in 8 bits the network would change (cosine %.3f), so it stays slower", cosine)
        return model
    return faster


def _pool_by_matrix(graph: onnx.GraphProto) -> None:
    """CAM++ averages over stretches of time 52 times, which ONNX Runtime does slowly.

    Averaging is linear, so it is done once to an identity matrix, and the rest are products.
    """
    pools = [node for node in graph.node if node.op_type == "AveragePool"]
    if len(pools) < _FEWEST_POOLS or any(pool.attribute != pools[0].attribute for pool in pools):
        return
    make, first = onnx.helper.make_node, pools[0]
    if len(onnx.helper.get_node_attr_value(first, "kernel_shape")) > 1:
        return
    once = [
        make("Shape", first.input, ["pool/shape"]),
        make("Constant", [], ["pool/last"], value_ints=[2, 2]),
        make("Gather", ["pool/shape", "pool/last"], ["pool/square"]),
        make("ConstantOfShape", ["pool/square"], ["pool/zeros"]),
        make("EyeLike", ["pool/zeros"], ["pool/identity"]),
        make("Constant", [], ["pool/first"], value_ints=[0]),
        make("Unsqueeze", ["pool/identity", "pool/first"], ["pool/batch"]),
        make("AveragePool", ["pool/batch"], ["pool/matrix"]),
    ]
    once[-1].attribute.extend(first.attribute)
    place = list(graph.node).index(first)
    for pool in pools:
        pool.CopyFrom(make("MatMul", [*pool.input, "pool/matrix"], pool.output, pool.name))
    for node in reversed(once):
        graph.node.insert(place, node)


def _worth_it(graph: onnx.GraphProto) -> list[str]:
    """Two-dimensional convolutions with all between them, and other large ones alone."""
    shapes = {weights.name: weights.dims for weights in graph.initializer}
    nodes: list[str] = []
    images: set[str] = set()
    for node in graph.node:
        shape = shapes.get(node.input[1], ()) if node.op_type == "Conv" else ()
        if len(shape) == 4 or (node.op_type in ("Relu", "Add") and images >= set(node.input)):
            images.update(node.output)
            nodes.append(node.name)
        elif shape and np.prod(shape) >= _FEWEST_WEIGHTS:
            nodes.append(node.name)
    return nodes
