"""The cases of bench/libraries.js in PyTorch, at its defaults but without tf32. Prints JSON.

Usage: python3 bench/libraries.py FOLDER, where libraries.js has saved its inputs and results.
"""

import json
import math
import sys
from pathlib import Path

import torch
import torch.nn.functional as F
from peers import measure

FOLDER = Path(sys.argv[1])
DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16}
# Relative to the largest value.
TOLERANCES = {"f32": 1e-4, "bf16": 1.6e-2}


def load(index, case, name):
    shape = case["shapes"][name]
    values = torch.from_file(str(FOLDER / f"{index}-{name}"), size=math.prod(shape), dtype=torch.float32)
    tensor = values.view(shape).cuda().to(DTYPES[case["dtype"]])
    if not case.get("channelsLast"):
        return tensor
    return tensor.contiguous(memory_format=torch.channels_last) if name == "w" else tensor.permute(0, 3, 1, 2)


def steps_of(case, saved):
    if "a" in saved:
        a, b = saved["a"], saved["b"]
        return {"forward": (["y"], lambda: (torch.bmm(a, b),))}
    x, w, dy = saved["x"], saved["w"], saved["dy"]
    stride, ones, groups = [case["stride"]] * 2, [1, 1], case["groups"]

    def backward():
        wanted = [True, True, False]
        return torch.ops.aten.convolution_backward(dy, x, w, None, stride, ones, ones, False, [0, 0], groups, wanted)

    return {
        "forward": (["y"], lambda: (F.conv2d(x, w, None, stride, ones, ones, groups),)),
        "backward": (["dx", "dw"], backward),
    }


def run(index, case):
    saved = {name: load(index, case, name) for name in case["shapes"]}
    times, errors = {}, {}
    for step, (names, make) in steps_of(case, saved).items():
        for name, made in zip(names, make()):
            error = ((saved[name].float() - made.float()).abs().max() / made.float().abs().max()).item()
            errors[name] = error if math.isfinite(error) else None
        times[step] = measure(make, case["count"])["median"]
    return {
        "pytorch": times,
        "ratio": {step: round(case["microseconds"][step] / time, 3) for step, time in times.items()},
        "errors": errors,
        "agrees": all(error is not None and error <= TOLERANCES[case["dtype"]] for error in errors.values()),
    }


torch.backends.cudnn.allow_tf32 = False
torch.backends.cuda.matmul.allow_tf32 = False
cases = json.loads((FOLDER / "cases.json").read_text())
print(json.dumps({case["name"]: run(index, case) for index, case in enumerate(cases)}))
