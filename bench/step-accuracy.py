"""PyTorch's side of step-accuracy.js, which runs it. Usage: step-accuracy.py FOLDER NAME..."""

import collections
import json
import sys
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import load_file

import steps

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def loss_of(model, inputs, labels):
    if isinstance(model, steps.Gpt2):
        logits = F.linear(model.rest(model.tokens(inputs) + model.positions.weight), model.tokens.weight)
        return F.cross_entropy(logits.flatten(0, 1), labels.flatten())
    return F.cross_entropy(model.network(inputs.permute(0, 3, 1, 2).to(next(model.parameters()).dtype)), labels)


def errors_of(name, saved):
    model = steps.MODELS[name]().to(DEVICE)
    # Both models list the parameters of each shape in the same order.
    given = collections.defaultdict(collections.deque)
    for i in range(len(saved) // 2 - 1):
        given[saved[f"parameter{i}"].shape].append((saved[f"parameter{i}"], saved[f"gradient{i}"]))
    ours = []
    for parameter in model.parameters():
        value, gradient = given[parameter.shape].popleft()
        parameter.data.copy_(value)
        ours.append(gradient)
    assert not any(given.values()), "The models have different parameters."

    def gradients(mixed):
        with torch.autocast(DEVICE, torch.bfloat16, enabled=mixed):
            loss = loss_of(model, saved["inputs"], saved["labels"].long())
        return torch.autograd.grad(loss, list(model.parameters()))

    theirs = gradients(True)
    model.double()
    exact = gradients(False)
    error = lambda found: (sum((a - b).square().sum() for a, b in zip(found, exact)) / sum(b.square().sum() for b in exact)).sqrt().item()
    return {"freshet": error(ours), "pytorch": error(theirs)}


results = {name: errors_of(name, load_file(Path(sys.argv[1]) / name, DEVICE)) for name in sys.argv[2:]}
print(json.dumps(results))
sys.exit(not all(errors["freshet"] <= 1.5 * errors["pytorch"] for errors in results.values()))
