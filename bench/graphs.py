"""The eager loop and the conjugate-gradient solve of bench/graphs.js, in PyTorch. Prints JSON."""

import json

import torch
import torch.nn.functional as F
from peers import measure


def eager_loop():
    one, state = torch.ones(1024, device="cuda"), [torch.zeros(1024, device="cuda")]

    def run():
        x = state[0]
        for _ in range(20000):
            x = x + one
        state[0] = x

    return {name: value / 20000 for name, value in measure(run, 1).items()}


def conjugate_gradient():
    # One convolution is PyTorch's fewest launches for the stencil.
    torch.backends.cudnn.allow_tf32 = False
    stencil = torch.tensor([[0.0, -1, 0], [-1, 4, -1], [0, -1, 0]], device="cuda").view(1, 1, 3, 3)
    b = torch.ones(4096, device="cuda")

    def apply(u):
        return F.conv2d(u.view(1, 1, 64, 64), stencil, padding=1).view(-1)

    def solve():
        x, r, p, rr = torch.zeros_like(b), b.clone(), b.clone(), b.dot(b)
        enough, steps = rr.item() * 1e-10, 0
        while rr.item() > enough and steps < 1000:
            ap = apply(p)
            alpha = rr / p.dot(ap)
            x.addcmul_(p, alpha)
            r.addcmul_(ap, alpha, value=-1)
            rr, before = r.dot(r), rr
            p = torch.addcmul(r, p, rr / before)
            steps += 1
        return x, steps

    x, steps = solve()
    if not (b - apply(x)).norm() < 1e-3 * b.norm():
        raise SystemExit("PyTorch's solve did not converge.")
    return {"steps": steps, "microseconds": measure(solve, 3)}


print(json.dumps({"eagerLoop": eager_loop(), "conjugateGradient": conjugate_gradient()}))
