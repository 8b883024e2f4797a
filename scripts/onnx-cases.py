"""Writes the node cases that the `onnx` package generates to FOLDER/node.json.gz, for test/onnx/conformance.test.js.

Usage: python3 scripts/onnx-cases.py FOLDER
"""

import gzip
import json
import sys
import warnings
from base64 import b64encode
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnx.backend.test.case.node import collect_testcases


def encode(value):
    """A tensor is its type, shape and bytes. A sequence is a list, and an absent optional is null."""
    if value is None:
        return None
    if isinstance(value, list):
        return [encode(item) for item in value]
    array = numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)
    if array.dtype.kind in "OUS":
        return {"type": "STRING"}
    name = TensorProto.DataType.Name(helper.np_dtype_to_tensor_dtype(array.dtype))
    return {"type": name, "shape": array.shape, "bytes": b64encode(array.tobytes()).decode()}


def operators_of(graph):
    for node in graph.node:
        yield f"{node.domain}.{node.op_type}".lstrip(".")
        for attribute in node.attribute:
            yield from operators_of(attribute.g)


def describe(case):
    ((inputs, outputs),) = case.data_sets
    graph = case.model.graph
    return {
        "name": case.name.removeprefix("test_"),
        "operators": sorted(set(operators_of(graph))),
        "model": b64encode(case.model.SerializeToString()).decode(),
        "inputs": {given.name: encode(value) for given, value in zip(graph.input, inputs)},
        "outputs": {given.name: encode(value) for given, value in zip(graph.output, outputs)},
        "rtol": case.rtol,
        "atol": case.atol,
    }


warnings.simplefilter("ignore")
cases = [describe(case) for case in collect_testcases(None)]
folder = Path(sys.argv[1])
folder.mkdir(parents=True, exist_ok=True)
(folder / "node.json.gz").write_bytes(gzip.compress(json.dumps(cases).encode(), 6))
print(f"{len(cases)} cases of onnx {onnx.__version__}")
