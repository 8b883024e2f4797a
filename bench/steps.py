"""The steps of steps.js under torch.compile, with the fused optimiser, in one CUDA graph.

Usage: steps.py [--kernels COUNT] [--ready FILE] [--go FILE] [NAME...]

Each model compiles in a process of its own, all at once. Then the ready file is created, and once the go file exists the models are
timed, one at a time. --kernels also prints the kernels that take the most time.
"""

import argparse
import collections
import json
import multiprocessing
import statistics
import time
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn

STEPS, ROUNDS, RATE = 10, 7, 1e-4
BATCH, CONTEXT, WIDTH, HEADS, LAYERS = 16, 1024, 768, 12, 12
IMAGES, SIDE, CLASSES = 128, 224, 1000


class Block(nn.Module):
    def __init__(self, causal, approximate):
        super().__init__()
        self.causal, self.approximate = causal, approximate
        self.attention_norm = nn.LayerNorm(WIDTH)
        self.qkv, self.output = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.mlp_norm = nn.LayerNorm(WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x):
        q, k, v = (part.unflatten(2, (HEADS, -1)).transpose(1, 2) for part in self.qkv(self.attention_norm(x)).chunk(3, -1))
        x = x + self.output(F.scaled_dot_product_attention(q, k, v, is_causal=self.causal).transpose(1, 2).flatten(2))
        return x + self.down(F.gelu(self.up(self.mlp_norm(x)), approximate=self.approximate))


class Gpt2(nn.Module):
    def __init__(self, vocabulary):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(vocabulary, WIDTH), nn.Embedding(CONTEXT, WIDTH)
        nn.init.normal_(self.tokens.weight, std=0.02)
        nn.init.normal_(self.positions.weight, std=0.01)
        self.rest = nn.Sequential(*(Block(True, "tanh") for _ in range(LAYERS)), nn.LayerNorm(WIDTH))
        self.text = torch.randint(vocabulary, (20_000,))

    def forward(self):
        device = self.text.device
        windows = self.text[torch.randint(len(self.text) - CONTEXT, (BATCH, 1), device=device) + torch.arange(CONTEXT + 1, device=device)]
        logits = F.linear(self.rest(self.tokens(windows[:, :-1]) + self.positions.weight), self.tokens.weight)
        return F.cross_entropy(logits.flatten(0, 1), windows[:, 1:].flatten())


def unit(inputs, outputs, window, stride=1):
    return nn.Sequential(nn.Conv2d(inputs, outputs, window, stride, window // 2, bias=False), nn.BatchNorm2d(outputs))


class Bottleneck(nn.Module):
    def __init__(self, inputs, width, stride):
        super().__init__()
        self.residual = nn.Sequential(unit(inputs, width, 1), nn.ReLU(), unit(width, width, 3, stride), nn.ReLU(), unit(width, 4 * width, 1))
        self.shortcut = nn.Identity() if inputs == 4 * width else unit(inputs, 4 * width, 1, stride)

    def forward(self, x):
        return F.relu(self.residual(x) + self.shortcut(x))


def resnet50():
    blocks = []
    for stage, count in enumerate([3, 4, 6, 3]):
        width = 64 << stage
        blocks.append(Bottleneck(64, width, 1) if stage == 0 else Bottleneck(2 * width, width, 2))
        blocks += [Bottleneck(4 * width, width, 1) for _ in range(count - 1)]
    stem = [unit(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    return nn.Sequential(*stem, *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(2048, CLASSES))


class VisionTransformer(nn.Module):
    def __init__(self, patch=16):
        super().__init__()
        self.patches = nn.Conv2d(3, WIDTH, patch, patch)
        self.class_token = nn.Parameter(torch.zeros(1, 1, WIDTH))
        self.positions = nn.Parameter(torch.randn((SIDE // patch) ** 2 + 1, WIDTH) * 0.02)
        self.blocks = nn.Sequential(*(Block(False, "none") for _ in range(LAYERS)))
        self.norm, self.head = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, CLASSES)

    def forward(self, images):
        patches = self.patches(images).flatten(2).transpose(1, 2)
        tokens = torch.cat([self.class_token.expand(len(images), -1, -1), patches], 1) + self.positions
        return self.head(self.norm(self.blocks(tokens)[:, 0]))


class Classifier(nn.Module):
    def __init__(self, network, layout=torch.channels_last):
        super().__init__()
        self.network = network.to(memory_format=layout)
        self.images = torch.randn(IMAGES, 3, SIDE, SIDE).contiguous(memory_format=layout)
        self.labels = torch.randint(CLASSES, (IMAGES,))

    def forward(self):
        return F.cross_entropy(self.network(self.images), self.labels)


MODELS = {
    "gpt2": lambda: Gpt2(50_257),
    "resnet50": lambda: Classifier(resnet50()),
    "vit": lambda: Classifier(VisionTransformer()),
    "gpt2-50304": lambda: Gpt2(50_304),
    "resnet50-nchw": lambda: Classifier(resnet50(), torch.contiguous_format),
}


def optimiser_for(name, parameters):
    if name.startswith("resnet"):
        return torch.optim.SGD(parameters, RATE, momentum=0.9, weight_decay=1e-4, fused=True)
    options = {"betas": (0.9, 0.95), "weight_decay": 0.1} if name.startswith("gpt2") else {}
    return torch.optim.AdamW(parameters, RATE, fused=True, capturable=True, **options)


def top_kernels(graph, count):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        graph.replay()
        torch.cuda.synchronize()
    times = collections.defaultdict(list)
    for event in profile.events():
        if event.device_type == torch.autograd.DeviceType.CUDA:
            times[event.name].append(event.device_time)
    rows = sorted(times.items(), key=lambda row: -sum(row[1]))[:count]
    return [f"{sum(us):9.0f} µs {len(us):4} calls  {name[:110]}" for name, us in rows]


def measure(name, kernels, gpu_lock, pipe):
    torch.backends.cudnn.benchmark = True
    start = time.perf_counter()
    with torch.device("cuda"):
        model = MODELS[name]()
    optimiser = optimiser_for(name, model.parameters())
    compiled = torch.compile(model, fullgraph=True)

    def step(forward=compiled):
        optimiser.zero_grad()
        with torch.autocast("cuda", torch.bfloat16, cache_enabled=False):
            loss = forward()
        loss.backward()
        if name.startswith("gpt2"):
            nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimiser.step()
        return loss.detach()

    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        # cuDNN chooses its engines by timing them, so this eager step has the card to itself.
        with gpu_lock:
            first_loss = step(model).item()
            torch.cuda.empty_cache()
        step().item()
        first_seconds = time.perf_counter() - start
        step()
    torch.cuda.synchronize()
    optimiser.zero_grad()
    torch.cuda.empty_cache()
    # The compiler's and cuDNN's own trials do not count.
    torch.cuda.reset_peak_memory_stats()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=side):
        loss = step()
    pipe.send("ready")
    pipe.recv()
    times = []
    for _ in range(2 + ROUNDS):
        start = time.perf_counter()
        for _ in range(STEPS):
            graph.replay()
        torch.cuda.synchronize()
        times.append((time.perf_counter() - start) / STEPS * 1e3)
    assert loss.item() < first_loss
    result = {
        "ms": statistics.median(times[2:]),
        "peakBytes": torch.cuda.max_memory_allocated(),
        "reservedBytes": torch.cuda.max_memory_reserved(),
        "firstStepSeconds": first_seconds,
        "firstLoss": first_loss,
        "lastLoss": loss.item(),
    }
    print(json.dumps({name: result}), flush=True)
    if kernels:
        print(*top_kernels(graph, kernels), sep="\n", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["gpt2", "resnet50", "vit"])
    parser.add_argument("--kernels", type=int, default=0)
    parser.add_argument("--ready", type=Path)
    parser.add_argument("--go", type=Path)
    options = parser.parse_args()
    if not set(options.names) <= set(MODELS):
        parser.error(f"choose from {', '.join(MODELS)}")
    context = multiprocessing.get_context("spawn")
    gpu_lock, workers = context.Lock(), []
    for name in options.names:
        pipe, theirs = context.Pipe()
        process = context.Process(target=measure, args=(name, options.kernels, gpu_lock, theirs))
        process.start()
        theirs.close()
        workers.append((process, pipe))
    ready = []
    for process, pipe in workers:
        try:
            pipe.recv()
            ready.append((process, pipe))
        except EOFError:
            process.join()  # It has printed its error.
    if options.ready:
        options.ready.touch()
    while options.go and not options.go.exists():
        time.sleep(0.05)
    for process, pipe in ready:
        pipe.send("go")
        process.join()
    raise SystemExit(any(process.exitcode for process, _ in workers))


if __name__ == "__main__":
    main()
