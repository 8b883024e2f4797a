"""The steps of training.js under torch.compile, with the fused optimiser, in one CUDA graph. Usage: training.py NAME [READY_FILE]

With READY_FILE, it compiles, creates that file, and starts timing once the file is gone, so that several can compile at once.
"""

import json
import statistics
import sys
import time
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn

STEPS, ROUNDS = 100, 7
BATCH, CONTEXT, WIDTH, HEADS, LAYERS, CHARACTERS = 32, 256, 256, 4, 4, 96


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention_norm, self.mlp_norm = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.qkv, self.output = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x):
        q, k, v = self.qkv(self.attention_norm(x)).view(BATCH, CONTEXT, 3, HEADS, -1).permute(2, 0, 3, 1, 4)
        x = x + self.output(F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).reshape(x.shape))
        return x + self.down(F.gelu(self.up(self.mlp_norm(x))))


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.characters, self.positions = nn.Embedding(CHARACTERS, WIDTH), nn.Embedding(CONTEXT, WIDTH)
        self.rest = nn.Sequential(*(Block() for _ in range(LAYERS)), nn.LayerNorm(WIDTH), nn.Linear(WIDTH, CHARACTERS))
        self.text = torch.randint(CHARACTERS, (100_000,))

    def forward(self):
        device = self.text.device
        windows = self.text[torch.randint(len(self.text) - CONTEXT, (BATCH, 1), device=device) + torch.arange(CONTEXT + 1, device=device)]
        logits = self.rest(self.characters(windows[:, :-1]) + self.positions.weight)
        return F.cross_entropy(logits.flatten(0, 1), windows[:, 1:].flatten())


class Cnn(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolutions = nn.Sequential(
            nn.Conv2d(1, 32, 3, padding=1), nn.MaxPool2d(2), nn.ReLU(), nn.Conv2d(32, 64, 3, padding=1), nn.MaxPool2d(2), nn.ReLU()
        ).to(memory_format=torch.channels_last)
        self.rest = nn.Sequential(nn.Dropout(0.25), nn.Linear(7 * 7 * 64, 128), nn.ReLU(), nn.Dropout(0.5), nn.Linear(128, 10))
        self.images, self.labels = torch.randn(128, 28, 28, 1).permute(0, 3, 1, 2), torch.randint(10, (128,))

    def forward(self):
        return F.cross_entropy(self.rest(self.convolutions(self.images).permute(0, 2, 3, 1).flatten(1)), self.labels)


def measure(name, ready):
    precision = "bf16" if name == "transformer" else name.split("-")[1]
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = precision == "tf32"
    start = time.perf_counter()
    with torch.device("cuda"):
        model = Transformer() if name == "transformer" else Cnn()
    optimiser = torch.optim.AdamW(model.parameters(), lr=1e-3, fused=True, capturable=True)
    compiled = torch.compile(model, fullgraph=True)

    def step():
        optimiser.zero_grad()
        with torch.autocast("cuda", torch.bfloat16, enabled=precision == "bf16", cache_enabled=False):
            loss = compiled()
        loss.backward()
        if name == "transformer":
            nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimiser.step()
        return loss.detach()

    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        first_loss = step().item()
        first_seconds = time.perf_counter() - start
        step()
        # The compiler's own trials do not count.
        torch.cuda.reset_peak_memory_stats()
        step()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=side):
        loss = step()
    if ready:
        ready.touch()
        deadline = time.time() + 300
        while ready.exists() and time.time() < deadline:
            time.sleep(0.05)
    times = []
    for _ in range(2 + ROUNDS):
        start = time.perf_counter()
        for _ in range(STEPS):
            graph.replay()
        torch.cuda.synchronize()
        times.append((time.perf_counter() - start) / STEPS * 1e6)
    assert loss.item() < first_loss
    return {"us": statistics.median(times[2:]), "peakBytes": torch.cuda.max_memory_allocated(), "firstStepSeconds": first_seconds}


print(json.dumps({sys.argv[1]: measure(sys.argv[1], Path(sys.argv[2]) if len(sys.argv) > 2 else None)}))
