"""PyTorch and CuPy on the workloads of `freshet bench`, timed the same way. Prints JSON.

Usage: python3 bench/peers.py [NAME...]
       python3 bench/peers.py --first-step    for first-step.js
"""

import json
import statistics
import sys
import time

import cupy
import torch
import torch.nn.functional as F

ROUNDS, WARM_UP_ROUNDS, ELEMENTS = 9, 3, 1 << 28


def measure(step, count):
    times = []
    for _ in range(WARM_UP_ROUNDS + ROUNDS):
        torch.cuda.synchronize()
        started = time.perf_counter()
        for _ in range(count):
            step()
        torch.cuda.synchronize()
        times.append((time.perf_counter() - started) / count * 1e6)
    times = times[WARM_UP_ROUNDS:]
    return {"median": statistics.median(times), "min": min(times), "max": max(times)}


def normal(*shape, dtype=torch.float32):
    return torch.randn(*shape, device="cuda").to(dtype)


def expect(actual, expected, tolerance):
    error = (torch.as_tensor(actual, device="cuda").double() - expected).abs().max().item()
    if not error <= tolerance:
        raise SystemExit(f"A peer's result is off by {error}, and the tolerance is {tolerance}.")


def as_graph(step):
    warming = torch.cuda.Stream()
    warming.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(warming):
        for _ in range(3):
            step()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    return graph


def eager_add():
    a, b = normal(1024), normal(1024)
    p, q = cupy.asarray(a), cupy.asarray(b)
    for total in (a + b, p + q):
        expect(total, a.double() + b, 1e-6)
    return {"PyTorch": measure(lambda: a + b, 5000), "CuPy": measure(lambda: p + q, 5000)}


def round_trip():
    x = torch.tensor([1.5], device="cuda")
    p = cupy.asarray(x)
    expect([(x + x).item(), (p + p).item()], 3, 0)
    return {"PyTorch": measure(lambda: (x + x).item(), 1000), "CuPy": measure(lambda: (p + p).item(), 1000)}


def mlp(widths, batch, wrap):
    """One step of SGD, and the loss."""
    torch.backends.cuda.matmul.allow_tf32 = True
    x, labels = normal(batch, widths[0]), torch.randint(widths[-1], (batch,), device="cuda")
    layers = [layer for pair in zip(widths, widths[1:]) for layer in (torch.nn.ReLU(), torch.nn.Linear(*pair))]
    model = torch.nn.Sequential(*layers[1:]).cuda()
    optimiser = torch.optim.SGD(model.parameters(), lr=0.01, fused=True)

    def loss():
        return F.cross_entropy(model(x), labels)

    wrapped = wrap(loss)

    def step():
        optimiser.zero_grad(set_to_none=True)
        value = wrapped()
        value.backward()
        optimiser.step()
        return value.detach()

    return step, loss


def compiled(function):
    return torch.compile(function, dynamic=False)


def mlp_step(widths, batch):
    results = {}
    for name, wrap in {"PyTorch, CUDA graph": lambda f: f, "torch.compile, CUDA graph": compiled}.items():
        step, loss = mlp(widths, batch, wrap)
        before = loss().item()
        results[name] = measure(as_graph(step).replay, 1000)
        if not loss().item() < before:
            raise SystemExit(f"{name} did not lower the loss.")
    return results


def first_step():
    torch.zeros(1, device="cuda").item()
    started = time.perf_counter()
    step, _ = mlp([784, 256, 10], 128, compiled)
    loss = step().item()
    return {"loss": loss, "seconds": time.perf_counter() - started}


def copy():
    source, target = normal(ELEMENTS), torch.zeros(ELEMENTS, device="cuda")
    results = {"PyTorch": measure(lambda: target.copy_(source), 200)}
    expect(target, source, 0)
    return results


def pinned_copy(upload):
    pair = [torch.randn(ELEMENTS).pin_memory(), normal(ELEMENTS)]
    source, target = pair if upload else reversed(pair)
    results = {"PyTorch": measure(lambda: target.copy_(source, non_blocking=True), 6)}
    expect(target, source.cuda(), 0)
    return results


def chain():
    a, b = normal(ELEMENTS), normal(ELEMENTS)
    p, q = cupy.asarray(a), cupy.asarray(b)
    fused = torch.compile(lambda x, y: torch.relu(x * 1.5 + y).square() - x)
    kernel = cupy.ElementwiseKernel("T x, T y", "T z", "T r = max(x * 1.5f + y, 0.0f); z = r * r - x", "chain")
    for result in (fused(a, b), kernel(p, q)):
        expect(result, (a.double() * 1.5 + b).clamp(min=0) ** 2 - a, 1e-4)
    return {"torch.compile": measure(lambda: fused(a, b), 200), "CuPy": measure(lambda: kernel(p, q), 200)}


def total(op):
    x = torch.rand(ELEMENTS, device="cuda")
    by_torch, by_cupy, expected = getattr(x, op), getattr(cupy.asarray(x), op), getattr(x.double(), op)()
    expect([by_torch().item(), by_cupy().item()], expected, 2e-5 * expected.item())
    return {"PyTorch": measure(by_torch, 400), "CuPy": measure(by_cupy, 400)}


def along_rows(op, tolerance, *parameters):
    x = normal(ELEMENTS // 4096, 4096)
    results = {}
    for name, function in {"PyTorch": op, "torch.compile": compiled(op)}.items():
        expect(function(x, *parameters)[:64], op(x[:64].double(), *(one.double() for one in parameters)), tolerance)
        results[name] = measure(lambda: function(x, *parameters), 200)
    return results


def matmul(dtype, tf32, tolerance, repeats):
    torch.backends.cuda.matmul.allow_tf32 = tf32
    a, b = normal(4096, 4096, dtype=dtype), normal(4096, 4096, dtype=dtype)
    results = {"PyTorch": measure(lambda: a @ b, repeats)}
    expect((a @ b)[:4], a[:4].double() @ b.double(), tolerance * 64)
    return results


WORKLOADS = {
    "eager-add": eager_add,
    "round-trip": round_trip,
    "mlp-step": lambda: mlp_step([784, 256, 10], 128),
    "mlp-small": lambda: mlp_step([64, 128, 10], 32),
    "mlp-deep": lambda: mlp_step([1024, 512, 512, 512, 100], 256),
    "copy": copy,
    "pinned-upload": lambda: pinned_copy(True),
    "pinned-download": lambda: pinned_copy(False),
    "chain": chain,
    "sum": lambda: total("sum"),
    "mean": lambda: total("mean"),
    "softmax": lambda: along_rows(lambda x: x.softmax(-1), 1e-6),
    "layer-norm": lambda: along_rows(lambda x, *affine: F.layer_norm(x, (4096,), *affine), 1e-4, normal(4096), normal(4096)),
    "matmul-f32": lambda: matmul(torch.float32, False, 5e-5, 50),
    "matmul-tf32": lambda: matmul(torch.float32, True, 5e-3, 300),
    "matmul-bf16": lambda: matmul(torch.bfloat16, False, 2e-2, 600),
}

if __name__ == "__main__":
    torch.manual_seed(1)
    if sys.argv[1:] == ["--first-step"]:
        print(json.dumps(first_step()))
        sys.exit()
    results = {name: WORKLOADS[name]() for name in sys.argv[1:] or WORKLOADS}
    print(json.dumps({"torch": torch.__version__, "cupy": cupy.__version__, "results": results}))
