"""The cases of bench/attention.js in PyTorch's back ends. It compiles them, and then times one for each line of input."""

import json
import sys
import warnings

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

warnings.simplefilter("ignore")
DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
BACK_ENDS = {"cudnn": SDPBackend.CUDNN_ATTENTION, "flash": SDPBackend.FLASH_ATTENTION, "efficient": SDPBackend.EFFICIENT_ATTENTION}
flex = torch.compile(flex_attention, dynamic=False)


def microseconds(step):
    """As bench/device-time.js does it: the steps queue behind a slow kernel."""

    def once(count):
        torch.cuda._sleep(1_000_000 + 700_000 * count)
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        for _ in range(count):
            step()
        end.record()
        end.synchronize()
        return 1000 * start.elapsed_time(end) / count

    once(1)
    count = max(2, min(30, int(4000 / once(2)) + 1))
    return sorted(once(count) for _ in range(3))[1]


def prepare(case):
    """The operands, the definition in f64 for one head, and each back end. Pages are given as contiguous keys."""
    dtype, rows, length, size = DTYPES[case["dtype"]], case["rows"], case["length"], case["size"]
    queries, window, cap = case.get("queries", length), case.get("window", length), case.get("softCap")
    shapes = [(case["heads"], queries), *[(case["heads"] // case["group"], length)] * 2, (case["heads"], queries)]
    *operands, grad = (torch.randn(rows, *shape, size, device="cuda").to(dtype) for shape in shapes)
    mask = torch.randn(rows, 1, length, length, device="cuda") if "mask" in case else None
    if mask is not None:
        mask = mask > -1 if case["mask"] == "bool" else mask.to(dtype)
    causal, grouped = case["kind"] in ("causal", "flex"), case["group"] > 1

    def sees(_row, _head, i, j):
        behind = i + (length - queries) - j
        return (behind >= 0) & (behind < window) if "window" in case else behind >= 0

    def definition(q, k, v):
        scores = q @ k.mT / size**0.5
        scores = cap * torch.tanh(scores / cap) if cap else scores
        places = torch.arange(length, device="cuda")
        entries = sees(0, 0, places[:queries, None], places) if causal else None if mask is None else mask[:1]
        if entries is not None:
            scores = scores.masked_fill(~entries, -torch.inf) if entries.dtype == torch.bool else scores + entries
        return scores.softmax(-1) @ v

    def through(back_end):
        def attend(q, k, v):
            with sdpa_kernel(back_end):
                return F.scaled_dot_product_attention(q, k, v, attn_mask=mask, is_causal=causal, enable_gqa=grouped)

        return attend

    if case["kind"] != "flex":
        return operands, grad, definition, {name: through(back_end) for name, back_end in BACK_ENDS.items()}
    blocks = create_block_mask(sees, None, None, queries, length) if queries > 1 else None
    capped = (lambda score, *_: cap * torch.tanh(score / cap)) if cap else None
    return operands, grad, definition, {"flex": lambda q, k, v: flex(q, k, v, capped, blocks, enable_gqa=grouped)}


def measure(case, time):
    operands, grad, definition, back_ends = prepare(case)
    trains = "page" not in case
    leaves = [x.requires_grad_(trains) for x in operands]
    head = lambda x: x[:1, :1].detach().double()
    error = lambda found, exact: float((head(found) - exact).norm() / exact.norm())
    small = [head(x).requires_grad_() for x in operands]
    exact = definition(*small)
    exact_grad = torch.autograd.grad(exact, small[0], head(grad))[0]
    results = {}
    for name, attend in back_ends.items():
        both = lambda: torch.autograd.grad(attend(*leaves), leaves, grad)
        try:
            errors = [error(attend(*leaves), exact.detach())] + ([error(both()[0], exact_grad)] if trains else [])
        except RuntimeError:
            continue
        results[name] = {"forward": time(lambda: attend(*leaves)), "both": time(both) if trains else None, "errors": errors}
    return results


torch._dynamo.config.recompile_limit = 64
cases = json.loads(sys.argv[1])
for case in cases:
    measure(case, lambda _: 0)
torch.cuda.synchronize()
print("ready", flush=True)
for case, _ in zip(cases, sys.stdin):
    print(json.dumps(measure(case, microseconds)), flush=True)
