"""How to draw a random node of each kind. `d.length()` grows from run to run, and every other choice stays the same."""

import random
from math import ceil, prod

import ml_dtypes
import numpy as np

KINDS = []
NUMBERS = ["float32", "float32", "float64", "float16", "int32", "int64", "int8", "uint8"]
MS = "com.microsoft."


def kind(draw):
    KINDS.append(draw)
    return draw


class Fixed:
    def __init__(self, values, dtype=None):
        self.array = np.asarray(values, dtype)


def ints(values):
    return None if values is None else Fixed(values, "int64")


class Node:
    """`steps` is how far an integer result may be off, where it is rounded from a float."""

    def __init__(self, operator, *inputs, opset=21, outputs=(True,), atol=1e-5, steps=0, **attributes):
        self.operator, self.opset, self.outputs, self.attributes = operator, opset, outputs, attributes
        self.atol, self.steps = atol, steps
        self.inputs = [np.asarray(x) if isinstance(x, np.generic) else x for x in inputs]
        while self.inputs[-1] is None:
            self.inputs.pop()

    def __str__(self):
        def show(x):
            array = x.array if isinstance(x, Fixed) else x
            if array is None or (array is not x and array.size < 9):
                return str(None if array is None else array.tolist())
            return f"{array.dtype}{list(array.shape)}"

        attributes = {name: value for name, value in self.attributes.items() if value is not None}
        return f"{self.operator}-{self.opset}({', '.join(map(show, self.inputs))}) {attributes}"


class Draws:
    def __init__(self, seed, growth):
        self.choices, self.growth = random.Random(seed), growth
        self.values, self.constants = np.random.default_rng([seed, growth]), np.random.default_rng(seed)

    def int(self, least, most):
        return self.choices.randint(least, most)

    def ints(self, count, least, most):
        return [self.int(least, most) for _ in range(count)]

    def pick(self, *options):
        return self.choices.choice(options)

    def maybe(self, value):
        return self.pick(value, None)

    def length(self, least=1):
        return self.int(least, least + 4) + self.pick(0, self.growth)

    def shape(self, least=0, most=4, empty=True):
        shape = [self.length() for _ in range(self.int(least, most))]
        return [0 if empty and self.int(0, 19) == 0 else length for length in shape]

    def axis(self, rank):
        return self.int(-rank, rank - 1)

    def axes(self, rank, least=1):
        return [axis - self.pick(0, rank) for axis in self.choices.sample(range(rank), self.int(least, rank))]

    def narrowed(self, shape):
        """A shape that broadcasts to this one."""
        return [self.pick(length, length, 1) for length in shape[self.int(0, len(shape)) :]]

    def array(self, shape, dtype="float32", least=None, end=None, source=None):
        source, dtype = source or self.values, np.dtype(dtype)
        if least is not None:
            draw = source.uniform if dtype.kind == "f" else source.integers
            return np.asarray(draw(least, end, shape)).astype(dtype)
        if dtype.kind == "f":
            return np.asarray(source.normal(size=shape)).astype(dtype)
        return np.asarray(source.integers(*{"b": (0, 2), "u": (0, 10), "i": (-5, 6)}[dtype.kind], shape)).astype(dtype)

    def fixed(self, shape, dtype="float32", least=None, end=None):
        return Fixed(self.array(shape, dtype, least, end, self.constants))

    def codes(self, shape, dtype, make=None):
        return (make or self.array)(shape, dtype, *((0, 256) if dtype == "uint8" else (-128, 128)))

    def scale(self, shape=()):
        return self.fixed(shape, "float32", 0.01, 0.05)

    def window(self, rank, sizes):
        mode = self.pick(None, None, None, "VALID", "SAME_UPPER", "SAME_LOWER")
        pads = [self.int(0, size - 1) for size in sizes]
        pads = pads + self.pick(pads, [self.int(0, size - 1) for size in sizes])
        # onnxruntime leaves dilation out of its automatic padding.
        placing = {"auto_pad": mode} if mode else {"pads": pads, "dilations": self.maybe(self.ints(rank, 1, 2))}
        strides = [self.int(1, size if mode else 3) for size in sizes]
        return {"strides": self.maybe(strides), **placing}

    def image(self, channels, rank, least=3):
        return [self.length() * (self.int(0, 14) > 0), channels, *(self.length(least) for _ in range(rank))]


@kind
def unary(d):
    names = "Abs Acosh Asinh Atanh Ceil Celu Elu Erf Floor HardSigmoid HardSwish Mish Neg Round Selu Shrink Sign Softplus"
    x = d.array(d.shape(), d.pick("float32", "float32", "float16", "int32"))
    return Node(d.pick(*names.split(), "Softsign", "Relu", "IsInf", "Reciprocal"), x * x.dtype.type(d.pick(1, 3, 30)))


@kind
def binary(d):
    name = d.pick(*"Add Sub Mul Div Mod Mod Max Min Sum Mean Equal Less GreaterOrEqual PRelu Pow BitwiseXor".split())
    shape, dtype = d.shape(), d.pick(*NUMBERS)
    a, b = d.array(shape if name == "PRelu" else d.narrowed(shape), dtype), d.array(d.narrowed(shape), dtype)
    b = np.asarray(abs(b) if name == "Pow" else np.where(b == 0, 1, b), dtype)
    return Node(name, a, b, fmod=d.pick(1, int(dtype[0] == "f")) if name == "Mod" else None)


@kind
def choosing(d):
    shape, dtype = d.shape(), d.pick(*NUMBERS)
    where = Node("Where", *(d.array(d.narrowed(shape), one) for one in ("bool", dtype, dtype)))
    clip = Node("Clip", d.array(shape, dtype), d.maybe(d.fixed([], dtype)), d.maybe(d.array([], dtype)))
    cast = Node("Cast", abs(d.array(shape, d.pick(*NUMBERS, "bool"))), to=d.pick(1, 2, 3, 5, 6, 7, 9, 10, 11, 13))
    return d.pick(where, clip, cast)


@kind
def reduce(d):
    name = "Reduce" + d.pick(*"L1 L2 LogSumExp Max Mean Min Prod Sum SumSquare".split())
    x, opset = d.array(d.shape(1, 3), d.pick("float32", "float32", "float64", "int64")), d.pick(11, 13, 18)
    x = np.sign(x) if name == "ReduceProd" and x.dtype.kind == "i" else x
    x = x.astype("float32") if name == "ReduceLogSumExp" else x
    # onnxruntime ignores negative axes of an empty tensor, and gives 0 for the mean of nothing.
    x = d.array([max(1, length) for length in x.shape], x.dtype) if name == "ReduceMean" else x
    axes = d.maybe([axis % x.ndim if x.size == 0 else axis for axis in d.axes(x.ndim)])
    if opset == 18 or (opset, name) == (13, "ReduceSum"):
        return Node(name, x, ints(axes), opset=opset, keepdims=d.int(0, 1), noop_with_empty_axes=d.int(0, 1))
    return Node(name, x, opset=opset, axes=axes, keepdims=d.int(0, 1))


@kind
def rows(d):
    shape = d.shape(1)
    x, whole, axis = d.array(shape), d.array(shape, d.pick("int32", "int64")), d.axis(len(shape))
    flags = {"keepdims": d.int(0, 1), "select_last_index": d.int(0, 1)}
    return d.pick(
        Node(d.pick("Softmax", "LogSoftmax", "Hardmax"), x, opset=d.pick(11, 13), axis=d.maybe(axis)),
        Node(d.pick("ArgMax", "ArgMin"), whole, axis=axis, **flags),
        Node("CumSum", d.pick(x, whole), ints(axis), exclusive=d.int(0, 1), reverse=d.int(0, 1)),
        Node("TopK", d.pick(x, whole), ints([d.int(0, 3)]), axis=axis, largest=d.int(0, 1), outputs=[True] * 2),
        Node("LpNormalization", x, axis=axis, p=d.int(1, 2)),
    )


@kind
def slicing(d):
    x = d.array(d.shape(1), d.pick("float32", "int64", "bool"))
    axes = d.axes(x.ndim)
    steps = [d.pick(1, 1, 2, 3, -1, -2) for _ in axes]
    starts, ends = d.ints(len(axes), -7, 4), [d.pick(d.int(-7, 7), 2**63 - 1 if step > 0 else -(2**63)) for step in steps]
    return Node("Slice", x, ints(starts), ints(ends), ints(axes), ints(steps))


@kind
def rearranging(d):
    shape, dtype = d.shape(1), d.pick("float32", "int64", "bool")
    x, rank = d.array(shape, dtype), len(shape)
    axis, parts = d.axis(rank), d.int(1, 3)
    others = [[d.pick(0, d.length()) if i == axis % rank else n for i, n in enumerate(shape)] for _ in range(d.pick(1, 2, 9))]
    return d.pick(
        Node("Concat", x, *(d.array(other, dtype) for other in others), axis=axis),
        Node("Split", x, axis=axis, num_outputs=parts, outputs=[True] * parts),
        Node("Tile", x, ints(d.ints(rank, 0, 3))),
        Node("Expand", d.array(d.narrowed(shape), dtype), np.array(d.narrowed(shape), "int64")),
        Node("Flatten", x, axis=d.int(-rank, rank)),
        Node("Reshape", x, ints(d.pick([-1], [0, -1], [-1, 1], [0, 1, -1]))),
        Node("Transpose", x, perm=d.maybe(d.choices.sample(range(rank), rank))),
        Node("Unsqueeze", x, axes=d.choices.sample(range(rank + 2), 2), opset=11),
        Node("Trilu", x, ints(d.maybe(d.int(-3, 3))), upper=d.int(0, 1)),
        Node("Shape", x, start=d.maybe(d.int(-5, 5)), end=d.maybe(d.int(-5, 5))),
        Node("DepthToSpace", d.array(d.image(8, 2, 1)), blocksize=2, mode=d.pick("DCR", "CRD")),
        Node("SpaceToDepth", d.array([d.length(), 3, 2 * d.length(), 2 * d.length()]), blocksize=2),
    )


@kind
def pad(d):
    x, mode = d.array([d.length(4) for _ in range(d.int(1, 3))]), d.pick("constant", "constant", "edge", "reflect", "wrap")
    axes = d.maybe(d.axes(x.ndim))
    pads = d.ints(2 * len(axes or x.shape), 0 if mode == "wrap" else -1, 2)
    return Node("Pad", x, ints(pads), d.pick(None, d.fixed([]), d.array([])), ints(axes), mode=mode)


@kind
def gather(d):
    shape = d.shape(1)
    x, axis, batch = d.array(shape, d.pick("float32", "int64", "bool")), d.axis(len(shape)), d.int(0, len(shape) - 1)
    indices = lambda lengths, bound: d.array(lengths, "int64", -bound, max(bound, 1))
    outer, depth = shape[:batch] + d.shape(0, 2), 1 + d.int(0, 3) % (len(shape) - batch)
    return d.pick(
        Node("Gather", x, indices(d.shape(0, 2), shape[axis]), axis=axis),
        Node("GatherElements", x, indices([d.pick(n, 1) for n in shape], shape[axis]), axis=axis),
        Node("GatherND", x, np.stack([indices(outer, n) for n in shape[batch : batch + depth]], -1), batch_dims=batch),
        Node("OneHot", indices(shape, 6), ints(4), d.array([2]), axis=axis),
        Node("Compress", x, d.array([shape[axis]], "bool"), axis=d.maybe(axis)),
        Node("NonZero", d.array(d.shape(1), d.pick("bool", "int64"))),
        Node("Unique", d.array([n or 1 for n in shape], "int64", 0, 3), axis=d.maybe(axis), sorted=d.int(0, 1), outputs=[True] * 4),
    )


@kind
def scatter(d):
    shape = d.shape(1, 3)
    axis, depth, outer = d.axis(len(shape)), d.int(1, len(shape)), d.shape(0, 2)
    reduction, dtype = d.pick("none", "add", "mul", "max", "min"), d.pick("float32", "float32", "int64")
    x, lengths = d.array(shape, dtype), [d.pick(n, 1) for n in shape]
    indices = lambda lengths, bound: d.array(lengths, "int64", -bound, max(bound, 1))
    updates = lambda lengths: d.array(lengths, dtype, -1, 2)
    tuples = np.stack([indices(outer, n) for n in shape[:depth]], -1)
    return d.pick(
        Node("ScatterElements", x, indices(lengths, shape[axis]), updates(lengths), axis=axis, reduction=reduction),
        Node("ScatterND", x, tuples, updates(outer + shape[depth:]), reduction=reduction),
    )


@kind
def matmul(d):
    (m, k, n), batch, dtype = (d.length(0) for _ in range(3)), d.shape(0, 2), d.pick("float32", "float32", "int32")
    a, b = d.pick(d.narrowed(batch) + [m, k], [k]), d.pick(d.narrowed(batch) + [k, n], [k])
    turns = {"transA": d.int(0, 1), "transB": d.int(0, 1), "alpha": d.maybe(0.5)}
    left, right = [m, k + 1][:: 1 - 2 * turns["transA"]], [k + 1, n][:: 1 - 2 * turns["transB"]]
    return d.pick(
        Node("MatMul", d.array(a, dtype), d.array(b, dtype)),
        Node("Gemm", d.array(left), d.array(right), d.maybe(d.array(d.narrowed([m, n]))), beta=d.maybe(2.0), **turns),
        Node(MS + "FusedMatMul", d.array(batch + left), d.array(batch + right), **turns),
        Node("Einsum", d.array([1 + one for one in batch + [m, k]]), d.array([n + 1, k + 1]), equation=d.pick("...ik,jk->...ji", "...ik, jk")),
        Node("Det", d.array(batch + [k + 1, k + 1]), atol=1e-3),
    )


def convolution(d):
    rank, groups = d.pick(1, 1, 2, 2, 3), d.int(1, 3)
    sizes, (inputs, outputs) = d.pick(d.ints(rank, 1, 3), d.ints(rank, 1, 3), [1] * rank), d.pick(d.ints(2, 1, 3), [1, 1])
    return d.image(groups * inputs, rank), [groups * outputs, inputs, *sizes], {"group": groups, **d.window(rank, sizes)}


@kind
def conv(d):
    x, weight, attributes = convolution(d)
    return Node("Conv", d.array(x), d.fixed(weight), d.maybe(d.fixed(weight[:1])), **attributes)


@kind
def conv_transpose(d):
    x, weight, attributes = convolution(d)
    shape = [x[1], weight[0] // attributes["group"], *weight[2:]]
    extra = d.maybe([d.int(0, stride - 1) for stride in attributes["strides"] or [1] * len(x[2:])])
    return Node("ConvTranspose", d.array(x), d.fixed(shape), d.maybe(d.fixed(weight[:1])), output_padding=extra, **attributes)


@kind
def pool(d):
    rank = d.pick(1, 2, 2, 3)
    x, sizes = d.array(d.image(2, rank, 5)), d.ints(rank, 1, 3)
    window = {"kernel_shape": sizes, **d.window(rank, sizes), "opset": 22}
    window["ceil_mode"] = 0 if "auto_pad" in window else d.int(0, 1)
    return d.pick(
        Node("MaxPool", x, **window),
        Node("MaxPool", x.round(), outputs=[True] * 2, storage_order=d.int(0, 1), **window),
        Node("AveragePool", x, count_include_pad=d.int(0, 1), **window),
        Node("AveragePool", x, count_include_pad=d.int(0, 1), **window),
        Node("LpPool", x, p=d.int(1, 3), **window),
        Node(d.pick("GlobalAveragePool", "GlobalMaxPool"), x),
    )


@kind
def resize(d):
    mode = d.pick("nearest", "linear", "cubic")
    rank = 2 if mode == "cubic" else d.int(2, 3)
    x, antialias = d.array(d.image(2, rank)), 0 if mode == "nearest" else d.pick(0, 0, 1)
    transforms = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
    # With 'nearest', rounding decides this one's ties, and onnxruntime and ONNX's reference disagree on them.
    transforms += [] if mode == "nearest" else ["half_pixel_symmetric"]
    transform = "half_pixel" if antialias else d.pick(*transforms, "tf_crop_and_resize")
    roi = Fixed([0, 0] + [0.113] * rank + [1, 1] + [1.171] * rank, "float32") if "crop" in transform else None
    scales = Fixed([1, 1] + [d.pick(0.5, 0.75, 1, 2, 2, 2.5) for _ in range(rank)], "float32")
    # onnxruntime ignores the region along an axis that keeps its length, so with one, all of them grow.
    sizes = np.array([*x.shape[:2], *(d.length(12 if roi else 1) for _ in range(rank))], "int64")
    attributes = {"coordinate_transformation_mode": transform, "mode": mode, "antialias": antialias}
    attributes["nearest_mode"] = d.pick("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
    # Without this, onnxruntime's antialiasing leaves out the elements past the edge, and the specification repeats the edge.
    attributes["exclude_outside"] = antialias or (mode == "cubic") * d.int(0, 1)
    return Node("Resize", x, roi, *([None, sizes] if roi else d.pick([scales], [None, sizes])), **attributes)


@kind
def sampling(d):
    rank = d.pick(2, 2, 3)
    x = d.array(d.image(d.int(1, 3), rank, 2))
    grid = d.array([len(x), *(d.length() for _ in range(rank)), rank])
    modes = {"mode": d.pick("linear", "nearest", "cubic"), "padding_mode": d.pick("zeros", "border", "reflection")}
    return Node("GridSample", x, grid, align_corners=d.int(0, 1), atol=1e-4, **modes)


@kind
def deform_conv(d):
    (batch, _, *image), groups, sizes = d.image(0, 2), d.int(1, 2), d.ints(2, 1, 3)
    result, taps = [length + 3 - size for length, size in zip(image, sizes)], groups * prod(sizes)
    inputs = d.array([batch, 4, *image]), d.fixed([6, 2, *sizes]), d.array([batch, 2 * taps, *result])
    extras = d.maybe(d.fixed([6])), d.maybe(d.array([batch, taps, *result]))
    return Node("DeformConv", *inputs, *extras, group=2, offset_group=groups, pads=[1] * 4, opset=22, atol=1e-4)


@kind
def detection(d):
    batch, count, x = d.length(), d.pick(1, 10, 100) * d.length(), d.array(d.image(3, 2))
    boxes, scores = d.array([batch, count, 4], "float32", 0, 1), d.array([batch, d.int(1, 3), count])
    limits = ints([d.pick(0, 3, 2**62)]), d.fixed([1], "float32", 0, 0.7), d.maybe(d.fixed([1]))
    rois = np.sort(d.array([d.length(0), 2, 2], "float32", -3, 12), 1).reshape(-1, 4)
    bins = {"output_height": d.int(1, 3), "output_width": d.int(1, 3), "sampling_ratio": d.int(0, 2)}
    modes = {"mode": d.pick("avg", "max"), "spatial_scale": d.pick(1.0, 0.5), "opset": d.pick(11, 16)}
    return d.pick(
        Node("NonMaxSuppression", boxes, scores, *limits, center_point_box=d.int(0, 1)),
        Node("RoiAlign", x, rois, d.array([len(rois)], "int64", 0, max(len(x), 1)), **bins, **modes),
    )


@kind
def norm(d):
    x, rows = d.array(d.image(6, d.int(1, 2), 2)), d.array([d.length(), d.length(), 8])
    channels, hidden = (lambda: d.fixed([6], "float32", 0.5, 2)), lambda: d.fixed([8])
    skip, sums = d.array(rows.shape), {"outputs": d.pick([True], [True, False, False, True]), "epsilon": 1e-5}
    ids = lambda bound: d.array(rows.shape[:2], "int32", 0, bound)
    tables = [d.fixed([count, 8]) for count in (9, 12, 2)]
    return d.pick(
        Node("BatchNormalization", x, channels(), channels(), channels(), channels(), opset=d.pick(11, 15)),
        Node("InstanceNormalization", x, channels(), channels(), atol=1e-4),
        Node("GroupNormalization", x, channels(), channels(), num_groups=d.pick(1, 2, 3), atol=1e-4),
        Node("LayerNormalization", rows, hidden(), d.maybe(hidden()), outputs=[True] * d.int(1, 3)),
        Node("LRN", x, size=d.pick(3, 5, 21), alpha=0.1),
        Node("SimplifiedLayerNormalization", rows, hidden(), epsilon=1e-5),
        Node(MS + "SkipLayerNormalization", rows, skip, hidden(), d.maybe(hidden()), d.maybe(hidden()), **sums),
        Node(MS + "SkipSimplifiedLayerNormalization", rows, skip, hidden(), d.maybe(hidden()), **sums),
        Node(MS + "EmbedLayerNormalization", ids(9), ids(2), *tables, hidden(), hidden(), ids(2), outputs=[True] * 2),
        Node(MS + d.pick("BiasGelu", "FastGelu"), rows, hidden()),
        Node(MS + d.pick("Gelu", "QuickGelu"), rows),
    )


@kind
def rotary(d):
    batch, length, pairs = d.length(), d.length(), d.pick(2, 4)
    x = d.array(d.pick([batch, length, 24], [batch, 3, length, 8]))
    tables, positions = [d.fixed([20, pairs]) for _ in range(2)], d.array([batch, length], "int64", 0, 20)
    attributes = {"interleaved": d.int(0, 1), **d.pick({"num_heads": 3, "rotary_embedding_dim": 2 * pairs}, {})}
    first = d.array([1], "int64", 0, 5)
    return d.pick(
        Node("RotaryEmbedding", x, *tables, positions, opset=23, **attributes),
        Node(MS + "RotaryEmbedding", x, d.pick(positions, first), *tables, **attributes),
    )


@kind
def recurrent(d):
    name, direction = d.pick("RNN", "GRU", "LSTM"), d.pick("forward", "reverse", "bidirectional")
    steps, batch, hidden, sides = d.length(d.pick(1, 7)), d.length(), d.int(1, 5), 1 + (direction == "bidirectional")
    width, roles = hidden * {"RNN": 1, "GRU": 3, "LSTM": 4}[name], {"RNN": 1, "GRU": 2, "LSTM": 3}[name]
    inputs = [d.array([steps, batch, 3]), d.fixed([sides, width, 3]), d.fixed([sides, width, hidden], "float32", -0.5, 0.5)]
    inputs += map(d.maybe, [d.fixed([sides, 2 * width]), d.array([batch], "int32", 0, steps + 1), d.array([sides, batch, hidden])])
    attributes = {"hidden_size": hidden, "direction": direction, "clip": d.maybe(1.5)}
    attributes["activations"] = d.maybe([d.pick("Sigmoid", "Tanh", "Softsign") for _ in range(sides * roles)])
    if name == "LSTM":
        inputs += map(d.maybe, [d.array([sides, batch, hidden]), d.fixed([sides, 3 * hidden])])
    flags = {"GRU": {"linear_before_reset": d.int(0, 1)}, "LSTM": {"input_forget": d.int(0, 1)}}.get(name, {})
    return Node(name, *inputs, outputs=[True] * max(2, roles), atol=1e-4, **attributes, **flags)


@kind
def with_state(d):
    batch, steps, heads, rule = d.length(), d.length(), d.int(1, 2), d.pick("linear", "gated", "delta", "gated_delta")
    q, k, v = (d.array([batch, steps, width], "float32", -0.5, 0.5) for width in (8 * heads, 4 * heads, 3 * heads))
    decay, beta = (d.array([batch, steps, heads * n], "float32", *limits) for n, limits in ((d.pick(1, 4), (-1, 0)), (1, (0, 1))))
    gates = d.maybe(d.array([batch, heads, 4, 3])), decay if "gated" in rule else None, beta if "delta" in rule else None
    shared = {"outputs": [True] * 2, "atol": 1e-4}
    taps = d.fixed([5, 1, 4]), d.maybe(d.fixed([5])), d.maybe(d.array([batch, 5, 3]))
    weights = [d.codes([1, rows, 8], "uint8", d.fixed) for rows in (8 * heads, 2)]
    coding = d.fixed([1, 8], "float32", 0.002, 0.004), Fixed([[128] * 8], "uint8")
    return d.pick(
        Node(MS + "LinearAttention", q, k, v, *gates, q_num_heads=2 * heads, kv_num_heads=heads, update_rule=rule, **shared),
        Node(MS + "CausalConvWithState", d.array([batch, 5, steps]), *taps, activation=d.pick("none", "silu"), **shared),
        # onnxruntime rounds the inputs and the state to 8 bits, and Freshet does not.
        Node(MS + "DynamicQuantizeLSTM", q, *weights, *[None] * 5, *coding, *coding, hidden_size=2, atol=3e-3),
    )


@kind
def signal(d):
    batch, parts, size = d.length(), d.int(1, 2), d.int(2, 9)
    x, inverse = d.array([batch, d.length(2), d.length(2), parts]), d.int(0, 1)
    onesided, samples = (parts == 1) * d.int(0, 1), d.array([batch, 9 + 3 * d.length(), 1])
    return d.pick(
        Node("DFT", x, ints(d.maybe(size)), ints(d.pick(1, -2)), inverse=inverse, onesided=onesided * (1 - inverse), atol=1e-4),
        Node("STFT", samples, ints(d.int(1, 4)), d.maybe(d.fixed([size])), ints(size), onesided=onesided, atol=1e-4),
        Node("ReverseSequence", x, d.array([batch], "int64", 1, x.shape[1] + 1), batch_axis=0, time_axis=1),
    )


@kind
def quantise(d):
    dtype, block = d.pick("uint8", "int8"), d.pick(0, 0, 2, 3)
    shape = [d.int(2, 7) if block else d.length(), 5, d.int(1, 7)]
    axis = d.pick(1, -1)
    each = [ceil(n / block) if i == axis % 3 else n for i, n in enumerate(shape)] if block else d.pick([], [shape[axis]])
    parameters = d.scale(each), d.maybe(d.codes(each, dtype, d.fixed))
    nibbles = Fixed(d.fixed(each, "int8", -8, 8).array, ml_dtypes.int4)
    return d.pick(
        Node("QuantizeLinear", d.array(shape), *parameters, axis=axis, block_size=block),
        Node("DequantizeLinear", d.codes(shape, dtype), *parameters, axis=axis, block_size=block),
        Node("DequantizeLinear", Fixed(d.fixed([shape[2], 5, shape[2]], "int8", -8, 8).array, ml_dtypes.int4), d.scale())
        if not block
        else Node("DequantizeLinear", Fixed(d.fixed(shape, "int8", -8, 8).array, ml_dtypes.int4), parameters[0], nibbles, axis=axis, block_size=block),
        Node("DynamicQuantizeLinear", d.array(shape) * d.pick(0, 1, 1) + d.pick(0, 5), outputs=[True] * 3),
    )


@kind
def integer_products(d):
    # With signed weights, onnxruntime's sums of pairs saturate on some processors, so these are unsigned.
    inner, columns, zero = d.pick(3, 64, 300, 1536), d.int(1, 9), lambda shape=(): d.codes(shape, "uint8", d.fixed)
    shape = d.shape(1, 2, empty=False) + [inner]
    a, b, each = d.codes(shape, "uint8"), zero([inner, columns]), d.pick([], [columns])
    x, weight, attributes = convolution(d)
    x, bias, wide = d.codes(x, "uint8"), d.maybe(d.fixed([columns])), Fixed(0.4, "float32")
    offsets = lambda count: d.maybe(d.fixed([count], "int32", -999, 999))
    left, right = (d.scale(), zero()), (b, d.scale(each), zero(each))
    return d.pick(
        Node("MatMulInteger", a, b, d.maybe(zero()), d.maybe(zero(each))),
        Node("ConvInteger", x, zero(weight), d.maybe(zero()), d.maybe(zero()), **attributes),
        Node("QLinearMatMul", a, *left, *right, wide, zero(), steps=1),
        Node("QLinearConv", x, *left, zero(weight), d.scale(weight[:1]), zero(), wide, zero(), offsets(weight[0]), steps=1, **attributes),
        Node(MS + "MatMulIntegerToFloat", a, b, d.scale(), d.scale(each), zero(), zero(each), bias, atol=1e-3),
        Node(MS + "DynamicQuantizeMatMul", d.array(shape), *right, bias, atol=1e-3),
        Node(MS + "QGemm", a.reshape(-1, inner), *left, *right, offsets(columns), *d.pick([], [wide, zero()]), steps=1, atol=1e-3),
    )


@kind
def qlinear(d):
    dtype, shape = d.pick("uint8", "int8"), d.image(3, 2)
    coding = lambda: (d.scale(), d.codes([], dtype, d.fixed))
    x, other = (d.codes(shape, dtype), *coding()), (d.codes(shape, dtype), *coding())
    softmax = Node(MS + "QLinearSoftmax", *x, Fixed(1 / 256, "float32"), Fixed(np.iinfo(dtype).min, dtype), axis=1, steps=1)
    softmax.attributes["opset"] = 13
    return d.pick(
        Node(MS + d.pick("QLinearAdd", "QLinearMul"), *x, *other, *coding(), steps=1),
        Node(MS + d.pick("QLinearSigmoid", "QLinearLeakyRelu"), *x, *coding(), steps=1),
        Node(MS + "QLinearGlobalAveragePool", *x, *coding(), channels_last=d.int(0, 1), steps=1),
        Node(MS + "QLinearAveragePool", *x, *coding(), kernel_shape=[2, 2], channels_last=d.int(0, 1), steps=1),
        softmax,
        Node(MS + "QLinearConcat", *coding(), *x, *other, axis=d.axis(4), steps=1),
        Node(MS + "QLinearWhere", d.array(shape, "bool"), *x, *other, *coding(), steps=1),
    )


@kind
def packed_weights(d):
    bits, block, inner, columns = d.pick(4, 4, 8, 2), d.pick(16, 32), d.pick(32, 64, 80, 96, 256), d.pick(3, 16, 32)
    blocks, packed = ceil(inner / block), lambda *shape: d.codes(shape, "uint8", d.fixed)
    a, scales, bytes_of_zeros = d.array(d.shape(1, 2, empty=False) + [inner]), d.scale([columns, blocks]), ceil(blocks * bits / 8)
    zeros = d.pick(None, packed(columns, bytes_of_zeros), d.fixed([columns, blocks], "float32", 0, 3))
    sizes, ids = {"K": inner, "N": columns, "block_size": block}, d.array(d.shape(0, 2, empty=False), "int64", -columns, columns)
    nibbles = lambda *shape: Fixed(d.fixed(shape, "int8", 0, 8).array, signed)
    signed, weight = d.pick(ml_dtypes.int4, ml_dtypes.uint4), packed(columns, blocks, block * bits // 8)
    matmul = Node(MS + "MatMulNBits", a, weight, scales, zeros, None, d.maybe(d.fixed([columns])), bits=bits, atol=1e-4, **sizes)
    table = packed(columns, inner * bits // 8), ids, scales, d.maybe(packed(columns, bytes_of_zeros))
    return d.pick(
        matmul,
        matmul,
        Node(MS + "MatMulBnb4", a, packed(columns * inner // 2), d.scale([ceil(columns * inner / block)]), quant_type=d.int(0, 1), **sizes),
        Node(MS + "GatherBlockQuantized", *table, bits=bits, block_size=block),
        Node(MS + "GatherBlockQuantized", nibbles(columns, inner), ids, scales, d.maybe(nibbles(columns, blocks)), block_size=block, gather_axis=d.int(0, 1)),
    )
