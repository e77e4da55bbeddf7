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
from streamd.models.masks import masks_by_segment
from streamd.shipped import VOICES
from streamd_pipeline.frontend.onnx import Network
from streamd_pipeline.scoring.backend import unit
from streamd_pipeline.units import SAMPLE_RATE, Floats, Pcm, to_float, to_pcm

log = logging.getLogger(__name__)

_FEWEST_WEIGHTS = 9000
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
    feeds = ({graph.input[0].name: features[None]} for features in examples[::2])
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        onnx.save(masks_by_segment(loaded, examples[0]), source)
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
