"""The cases of bench/sweep.js in eager PyTorch, without tf32: checks Freshet's results against f64, and times the same work.

Usage: python3 bench/sweep.py FOLDER, where sweep.js has saved its job. It prints a line once it has run each case. When it
is then sent a line, it reads the job again, with Freshet's results, and prints a line for each case.
"""

import contextlib
import functools
import json
import math
import sys
import time
import warnings
from pathlib import Path

import torch
import torch.nn.functional as F

FOLDER = Path(sys.argv[1])
JOB = json.loads((FOLDER / "job.json").read_text())
device = torch.device(JOB["device"])
DTYPES = {
    "f8_e4m3": torch.float8_e4m3fn, "f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32, "f64": torch.float64,
    "i32": torch.int32, "i64": torch.int64, "bool": torch.bool,
}  # fmt: skip
# Of the distance between two results, relative to their length. Whole numbers differ only by the rounding of their summaries.
TOLERANCES = {"f16": 4e-3, "bf16": 3e-2, "f32": 1e-4, "f64": 1e-9, "whole": 1e-10}
PARTS = 16
# A step this long is timed only once. One gradient of bicubic interpolation can take 20 s.
LONG_MS = 200

period = torch.frombuffer(bytearray((FOLDER / "uniform").read_bytes()), dtype=torch.float32).to(device)
UNIFORM = period.tile(math.ceil(JOB["most"] / len(period)) + 1)


# These are for the expressions in sweep/ops.js.


def wide(x):
    return x.float() if x.itemsize < 4 else x


def dense(x):
    return x.clone(memory_format=torch.contiguous_format)


def as_complex(x):
    x = wide(x)
    return torch.view_as_complex(x if all(step % 2 == 0 for step in (x.storage_offset(), *x.stride()[:-1])) else dense(x))


def pairs(x):
    return torch.view_as_real(x) if x.is_complex() else x


def padded(x, length, fill):
    return torch.cat([x, x.new_full((length - len(x), *x.shape[1:]), fill)])


def quantile(x, q):
    place = q * (x.shape[1] - 1)
    ordered = x.sort(stable=True).values
    return ordered[:, math.floor(place)].lerp(ordered[:, math.ceil(place)], place % 1)


def written(cache, x):
    cache[:, :, : x.shape[2]] = x
    return cache


def rotary(x, cos, sin):
    a, b = x.chunk(2, -1)
    return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)


# The rest mirrors sweep/run.js.


def numbers(shape, offset):
    return UNIFORM[offset : offset + math.prod(shape)].view(shape)


def operand(given, is_index):
    dtype = DTYPES[given["dtype"]]
    x = numbers(given["stored"], given["offset"]) * (given["high"] - given["low"]) + given["low"]
    if "sorted" in given:
        x = x.sort(descending=given["sorted"] == "descending").values
    # PyTorch's indices are i64.
    x = x.to(dtype) if dtype.is_floating_point else x.floor().to(torch.int64 if is_index else dtype)
    return x.permute(given["axes"])[..., given["start"] :]


def steps_of(case, expression, tensors, dtype, rounded=None):
    """The gradient's pass includes the forward one. The result's own gradient is first `rounded` to that type."""
    names = {**globals(), **case["values"], "dtype": dtype}
    run = eval(f"lambda {', '.join(tensors)}: {expression}", names)

    def results(given):
        made = run(*given)
        return [made] if isinstance(made, torch.Tensor) else made

    plain = list(tensors.values())
    steps = {"forward": lambda: results(plain)}
    if case["varied"]:
        tracked = {key: x.detach().requires_grad_(key in case["varied"]) for key, x in tensors.items()}
        params = [tracked[key] for key in case["varied"]]
        first = results(plain)[0]
        weights = (numbers(first.shape, 1) - 0.5).to(rounded or first.dtype).to(first.dtype)
        steps["gradient"] = lambda: torch.autograd.grad(results(tracked.values())[0], params, weights)
    return steps


def summary_of(result, moments):
    x = result.double().flatten()
    if moments:
        return torch.stack([x.mean(), x.square().mean()]).cpu()
    terms = x * (numbers(x.shape, 2) - 0.5)
    return F.pad(terms, (0, PARTS - len(x) % PARTS)).view(PARTS, -1).sum(1).cpu()


@functools.cache
def exact_results(index, rounded):
    """For each pass in f64: each result's shape, whether it is of floats, and its summary."""
    case = JOB["cases"][index]
    widened = {key: x.double() if x.is_floating_point() else x for key, x in operands_of(case).items()}
    dtype = torch.float64 if DTYPES[case["dtype"]].is_floating_point else DTYPES[case["dtype"]]
    steps = steps_of(case, case.get("exact", case["torch"]), widened, dtype, rounded and DTYPES[rounded])
    return {name: [(list(x.shape), x.is_floating_point(), summary_of(x, case.get("moments"))) for x in step()] for name, step in steps.items()}


def problem_in(index, case):
    for name, results in exact_results(index, case["summaries"]["forward"][0]["dtype"] if case["varied"] else None).items():
        for i, (found, (shape, is_float, expected)) in enumerate(zip(case["summaries"][name], results, strict=True)):
            if found["shape"] != shape:
                return f"result {i} of the {name} pass has the shape {found['shape']}, not {shape}"
            sums = torch.tensor([float(one) for one in found["sums"]], dtype=torch.float64)
            error = ((sums - expected).norm() / expected.norm().clamp(min=1e-300)).item()
            tolerance = TOLERANCES[case["dtype"] if is_float else "whole"]
            # Two samples' moments may differ by about six standard errors.
            if not error <= (12 / math.sqrt(math.prod(shape)) if case.get("moments") else tolerance):
                return f"result {i} of the {name} pass is off by {error:.2g}"
    return None


def microseconds_of(step):
    def one_round(count):
        finish()
        started = time.perf_counter()
        for _ in range(count):
            step()
        finish()
        return (time.perf_counter() - started) * 1000 / count

    finish = torch.cuda.synchronize if device.type == "cuda" else lambda: None
    timing = JOB["timing"]
    first = one_round(1)
    if first > LONG_MS:
        return 1000 * first
    ms = one_round(2)
    count = min(timing["mostSteps"], math.ceil(timing["roundMs"] / ms))
    return 1000 * min(one_round(count) for _ in range(timing["rounds"]))


def operands_of(case):
    return {key: operand(given, key in ("ids", "labels")) for key, given in case["operands"].items()}


def warm_up(index, case):
    """Most results have their case's type, so most references can be made now. `answer` reports what fails."""
    with contextlib.suppress(RuntimeError):
        exact_results(index, case["dtype"] if case["varied"] else None)
        for step in steps_of(case, case["torch"], operands_of(case), DTYPES[case["dtype"]]).values():
            step()


def answer(index, case):
    if "problem" in case:
        return {}
    try:
        problem = problem_in(index, case)
    except RuntimeError as error:
        return {"problem": f"PyTorch: {str(error).splitlines()[0]}"}
    try:
        steps = steps_of(case, case["torch"], operands_of(case), DTYPES[case["dtype"]])
        return {"problem": problem, "pytorch": {name: microseconds_of(step) for name, step in steps.items()}}
    except RuntimeError as error:
        print(f"Checked in f64, but not timed, as PyTorch refuses it: {case['name']}: {str(error).splitlines()[0]}", file=sys.stderr)
        return {"problem": problem}


torch.backends.cudnn.allow_tf32 = False
torch.backends.cuda.matmul.allow_tf32 = False
# PyTorch warns each time that it copies a strided operand of searchsorted.
warnings.filterwarnings("ignore", "torch.searchsorted")
for index, case in enumerate(JOB["cases"]):
    warm_up(index, case)
if device.type == "cuda":
    torch.cuda.synchronize()
print("ready", flush=True)
if sys.stdin.readline():
    for index, case in enumerate(json.loads((FOLDER / "job.json").read_text())["cases"]):
        print(json.dumps(answer(index, case)), flush=True)
