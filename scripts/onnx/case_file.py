"""The file of cases that test/onnx/operators/generated.js reads."""

import gzip
import json
from base64 import b64encode
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper


def encode(value):
    """A tensor is its type, shape and bytes. A sequence is a list, and an absent optional is null."""
    if value is None:
        return None
    if isinstance(value, list):
        return [encode(item) for item in value]
    array = numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)
    if array.dtype.kind in "OUS":
        return {"type": TensorProto.STRING}
    code = helper.np_dtype_to_tensor_dtype(array.dtype)
    return {"type": code, "shape": array.shape, "bytes": b64encode(array.tobytes()).decode()}


def operators_of(graph):
    for node in graph.node:
        yield f"{node.domain}.{node.op_type}".lstrip(".")
        for attribute in node.attribute:
            yield from operators_of(attribute.g)


def describe(name, model, runs, **tolerance):
    """Each run is a list of inputs and a list of outputs."""
    by_name = lambda ports, values: {port.name: encode(value) for port, value in zip(ports, values)}
    graph = model.graph
    return {
        "name": name,
        "operators": sorted(set(operators_of(graph))),
        "model": b64encode(model.SerializeToString()).decode(),
        "runs": [{"inputs": by_name(graph.input, ins), "outputs": by_name(graph.output, outs)} for ins, outs in runs],
        "tolerance": tolerance,
    }


def write(folder, name, cases):
    Path(folder).mkdir(parents=True, exist_ok=True)
    Path(folder, f"{name}.json.gz").write_bytes(gzip.compress(json.dumps(cases).encode(), 3))
    print(f"Wrote {len(cases)} {name} cases.")
