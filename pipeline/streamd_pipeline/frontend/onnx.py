"""Runs an ONNX network on the calling thread."""

from collections.abc import Sequence

import numpy as np
import onnxruntime

from streamd_pipeline.units import Floats


class Network:
    """A network with one input and one output, both with a batch axis first."""

    def __init__(self, model: bytes) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 4  # errors come as exceptions
        self._session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        self._input = self._session.get_inputs()[0].name
        self._outputs = [self._session.get_outputs()[0].name]
        self.metadata: dict[str, str] = self._session.get_modelmeta().custom_metadata_map

    def __call__(self, features: Floats) -> Floats:
        return self.each([features])[0]

    def each(self, inputs: Sequence[Floats]) -> list[Floats]:
        """Inputs of one length share a run, which costs much less than a run for each."""
        outputs: dict[int, Floats] = {}
        for length in {len(features) for features in inputs}:
            places = [place for place, features in enumerate(inputs) if len(features) == length]
            batch = np.array([inputs[place] for place in places])
            found = self._session.run(self._outputs, {self._input: batch})[0]
            outputs.update(zip(places, found, strict=True))
        return [outputs[place] for place in range(len(inputs))]
