"""Writes seeded random models of one operator each, with onnxruntime's results.

Each model runs at three sizes, so that Freshet traces it for fixed lengths and then for a range of them. In one of five,
every input is a constant instead, so that Freshet computes the result as it loads the model. Another one of five is in f16.
"""

import sys
from argparse import ArgumentParser

import numpy as np
import onnxruntime
from case_file import describe, write
from onnx import helper, numpy_helper
from random_operators import KINDS, Draws, Fixed


def model_of(node):
    """An input that is `Fixed` becomes an initializer. The lengths of the others are left open."""
    names = ["" if value is None else f"x{i}" for i, value in enumerate(node.inputs)]
    outputs = [f"y{i}" if wanted else "" for i, wanted in enumerate(node.outputs)]
    domain, _, operator = node.operator.rpartition(".")
    attributes = {name: value for name, value in node.attributes.items() if value is not None}
    # onnxruntime refuses a Resize unless it knows how many sizes there are.
    shape_of = lambda value: value.shape if (operator, value.ndim) == ("Resize", 1) else [None] * value.ndim
    given = list(zip(names, node.inputs))
    graph = helper.make_graph(
        [helper.make_node(operator, names, outputs, domain=domain, **attributes)],
        "random",
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), shape_of(value))
            for name, value in given
            if isinstance(value, np.ndarray)
        ],
        [helper.make_empty_tensor_value_info(name) for name in outputs if name],
        [numpy_helper.from_array(value.array, name) for name, value in given if isinstance(value, Fixed)],
    )
    opsets = [helper.make_opsetid("", node.opset), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def halve(node):
    """Resize's scales are always f32."""

    def half(value):
        if isinstance(value, Fixed):
            return Fixed(half(value.array))
        return value.astype("float16") if value is not None and value.dtype == "float32" else value

    count = 1 if node.operator == "Resize" else len(node.inputs)
    node.inputs[:count] = map(half, node.inputs[:count])
    node.atol = 2e-2


def case_of(kind, seed):
    nodes = [kind(Draws(seed, growth)) for growth in (0, 3, 4)]
    if seed % 5 == 3:
        for node in nodes:
            halve(node)
    if seed % 5 == 4:
        nodes = nodes[:1]
        nodes[0].inputs = [Fixed(value) if isinstance(value, np.ndarray) else value for value in nodes[0].inputs]
    model = model_of(nodes[0])
    session = onnxruntime.InferenceSession(model.SerializeToString(), OPTIONS)
    runs = []
    for node in nodes:
        inputs = [value for value in node.inputs if isinstance(value, np.ndarray)]
        runs.append((inputs, session.run(None, {port.name: value for port, value in zip(model.graph.input, inputs)})))
    case = describe(f"{kind.__name__}_{seed}", model, runs, rtol=1e-3, atol=nodes[0].atol, steps=nodes[0].steps)
    return {**case, "note": str(nodes[0])}


OPTIONS = onnxruntime.SessionOptions()
OPTIONS.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
OPTIONS.intra_op_num_threads = 1
onnxruntime.set_default_logger_severity(4)
OPTIONS.log_severity_level = 4

parser = ArgumentParser(description=__doc__)
parser.add_argument("folder")
parser.add_argument("count", type=int, nargs="?", default=10, help="the cases of each kind")
parser.add_argument("seed", type=int, nargs="?", default=0)
folder, count, first = vars(parser.parse_args()).values()
cases = []
for kind in KINDS:
    made, refusal = [], None
    # onnxruntime refuses some draws, such as a window that does not fit, or a type for which it has no kernel.
    for seed in range(first, first + 10 * count + 20):
        try:
            made.append(case_of(kind, seed))
        except Exception as error:
            if not type(error).__module__.startswith("onnxruntime"):
                raise
            refusal = error
        if len(made) == count:
            break
    else:
        sys.exit(f"onnxruntime refused most models of {kind.__name__}: {refusal}")
    cases += made
write(folder, "random", cases)
