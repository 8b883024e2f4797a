"""The cases of bench/sweep.js in eager PyTorch, without tf32: checks Freshet's results against f64, and times the same work.

Usage: python3 bench/sweep.py FOLDER, where sweep.js has saved its job. It prints a line once it has run each case. When it
is then sent a line, it reads the job again, with Freshet's results, and prints its answers.
"""

import contextlib
import json
import math
import statistics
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


def steps_of(case, expression, tensors, dtype):
    """The gradient's pass includes the forward one."""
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
        rounded = DTYPES[case["summaries"]["forward"][0]["dtype"]] if "summaries" in case else first.dtype
        weights = (numbers(first.shape, 1) - 0.5).to(rounded).to(first.dtype)
        steps["gradient"] = lambda: torch.autograd.grad(results(tracked.values())[0], params, weights)
    return steps


def summary_of(result, moments):
    x = result.double().flatten()
    if moments:
        return torch.stack([x.mean(), x.square().mean()]).cpu()
    terms = x * (numbers(x.shape, 2) - 0.5)
    return F.pad(terms, (0, PARTS - len(x) % PARTS)).view(PARTS, -1).sum(1).cpu()


def exact_steps_of(case, tensors):
    widened = {key: x.double() if x.is_floating_point() else x for key, x in tensors.items()}
    dtype = DTYPES[case["dtype"]]
    return steps_of(case, case.get("exact", case["torch"]), widened, torch.float64 if dtype.is_floating_point else dtype)


def problem_in(case, tensors):
    for name, step in exact_steps_of(case, tensors).items():
        for i, (found, exact) in enumerate(zip(case["summaries"][name], step(), strict=True)):
            if found["shape"] != list(exact.shape):
                return f"result {i} of the {name} pass has the shape {found['shape']}, not {list(exact.shape)}"
            expected = summary_of(exact, case.get("moments"))
            sums = torch.tensor([float(one) for one in found["sums"]], dtype=torch.float64)
            error = ((sums - expected).norm() / expected.norm().clamp(min=1e-300)).item()
            tolerance = TOLERANCES[case["dtype"] if exact.is_floating_point() else "whole"]
            # Two samples' moments may differ by about six standard errors.
            if not error <= (12 / math.sqrt(exact.numel()) if case.get("moments") else tolerance):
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
    one_round(1)
    count = min(timing["mostSteps"], math.ceil(timing["roundMs"] / one_round(2)))
    return 1000 * statistics.median(one_round(count) for _ in range(timing["rounds"]))


def operands_of(case):
    return {key: operand(given, key in ("ids", "labels")) for key, given in case["operands"].items()}


def warm_up(case):
    """`answer` reports what fails."""
    with contextlib.suppress(RuntimeError):
        tensors = operands_of(case)
        for steps in exact_steps_of(case, tensors), steps_of(case, case["torch"], tensors, DTYPES[case["dtype"]]):
            for step in steps.values():
                step()


def answer(case):
    if "problem" in case:
        return {}
    try:
        tensors = operands_of(case)
        problem = problem_in(case, tensors)
    except RuntimeError as error:
        return {"problem": f"PyTorch: {str(error).splitlines()[0]}"}
    try:
        steps = steps_of(case, case["torch"], tensors, DTYPES[case["dtype"]])
        return {"problem": problem, "pytorch": {name: microseconds_of(step) for name, step in steps.items()}}
    except RuntimeError as error:
        print(f"Checked in f64, but not timed, as PyTorch refuses it: {case['name']}: {str(error).splitlines()[0]}", file=sys.stderr)
        return {"problem": problem}


torch.backends.cudnn.allow_tf32 = False
torch.backends.cuda.matmul.allow_tf32 = False
# PyTorch warns each time that it copies a strided operand of searchsorted.
warnings.filterwarnings("ignore", "torch.searchsorted")
for case in JOB["cases"]:
    warm_up(case)
if device.type == "cuda":
    torch.cuda.synchronize()
print("ready", flush=True)
if sys.stdin.readline():
    print(json.dumps([answer(case) for case in json.loads((FOLDER / "job.json").read_text())["cases"]]))
