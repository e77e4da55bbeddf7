"""Makes an ONNX network about twice as fast, by running its large convolutions in 8 bits."""

import logging
import tempfile
from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
from onnxruntime.quantization import QuantFormat, QuantType, quantize_static
from scipy.signal import butter, lfilter

from streamd.audio import read_audio
from streamd.shipped import VOICES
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
    pool_by_matrix(loaded, examples[0])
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


def pool_by_matrix(model: onnx.ModelProto, example: Floats) -> None:
    """CAM++ averages over stretches of time 52 times, which ONNX Runtime does slowly.

    Averaging is linear, so it is done once to an identity matrix, and the rest are products.
    Pools can share a matrix only if their settings and the lengths of their inputs are the same.
    """
    pools = [
        node
        for node in model.graph.node
        if node.op_type == "AveragePool"
        and len(onnx.helper.get_node_attr_value(node, "kernel_shape")) == 1
    ]
    if len(pools) < _FEWEST_POOLS:
        return
    alike: dict[tuple[str, tuple[int, ...]], list[onnx.NodeProto]] = {}
    for pool, lengths in zip(pools, _input_lengths(model, pools, example), strict=True):
        alike.setdefault((str(pool.attribute), lengths), []).append(pool)
    for number, group in enumerate(alike.values()):
        if len(group) >= _FEWEST_POOLS:
            _share_matrix(model.graph, group, f"pool{number}")


def _input_lengths(
    model: onnx.ModelProto, pools: Sequence[onnx.NodeProto], example: Floats
) -> list[tuple[int, ...]]:
    """For each pool, its input's length as the example is cut shorter and shorter.

    ONNX's shape inference cannot tell, since the lengths depend on that of the audio.
    """
    opened = deepcopy(model)
    names = [pool.input[0] for pool in pools]
    opened.graph.output.extend(onnx.ValueInfoProto(name=name) for name in dict.fromkeys(names))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(
        opened.SerializeToString(), options, ["CPUExecutionProvider"]
    )
    # Strided layers round in different ways, which only a run of neighbouring lengths shows.
    cuts = [len(example), *range(len(example) // 3, len(example) // 3 + 8)]
    runs = (session.run(names, {model.graph.input[0].name: example[None, :cut]}) for cut in cuts)
    return list(zip(*([found.shape[-1] for found in run] for run in runs), strict=True))


def _share_matrix(graph: onnx.GraphProto, pools: Sequence[onnx.NodeProto], name: str) -> None:
    make, first = onnx.helper.make_node, pools[0]
    once = [
        make("Shape", first.input, [f"{name}/shape"]),
        make("Constant", [], [f"{name}/last"], value_ints=[2, 2]),
        make("Gather", [f"{name}/shape", f"{name}/last"], [f"{name}/square"]),
        make("ConstantOfShape", [f"{name}/square"], [f"{name}/zeros"]),
        make("EyeLike", [f"{name}/zeros"], [f"{name}/identity"]),
        make("Constant", [], [f"{name}/one"], value_ints=[1, 1, 1]),
        make("Expand", [f"{name}/identity", f"{name}/one"], [f"{name}/batch"]),
        make("AveragePool", [f"{name}/batch"], [f"{name}/matrix"]),
    ]
    once[-1].attribute.extend(first.attribute)
    place = list(graph.node).index(first)
    for pool in pools:
        pool.CopyFrom(make("MatMul", [*pool.input, f"{name}/matrix"], pool.output, pool.name))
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
