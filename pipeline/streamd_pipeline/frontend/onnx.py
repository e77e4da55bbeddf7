"""Runs an ONNX network on the calling thread."""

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
        self.metadata: dict[str, str] = self._session.get_modelmeta().custom_metadata_map

    def __call__(self, features: Floats) -> Floats:
        output: Floats = self._session.run(None, {self._input: features[None]})[0][0]
        return output
