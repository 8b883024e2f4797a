"""Saves seeded inputs for the models of bench/onnx.js, and onnxruntime's outputs in full f32, beside the models.

Usage: python bench/onnx.py DIR
"""

import sys

import torch  # noqa: F401. It loads the CUDA libraries that onnxruntime needs.
import numpy as np
import onnxruntime

SIZES = {"minilm": [(1, 32), (64, 128)], "bert-base": [(1, 128), (32, 512)], "resnet-50": [(1, 3, 224, 224), (64, 3, 224, 224)]}
has_gpu = "CUDAExecutionProvider" in onnxruntime.get_available_providers()
rng = np.random.default_rng(0)

for name, sizes in SIZES.items():
    provider = ("CUDAExecutionProvider", {"use_tf32": 0}) if has_gpu else "CPUExecutionProvider"
    session = onnxruntime.InferenceSession(f"{sys.argv[1]}/{name}.onnx", providers=[provider])
    for size in sizes if has_gpu else sizes[:1]:
        if len(size) == 4:
            feed = {"images": rng.standard_normal(size, np.float32)}
        else:
            mask = np.arange(size[1]) < size[1] - np.arange(size[0])[:, None]
            feed = {"ids": rng.integers(1000, 30000, size), "mask": mask.astype(np.int64)}
        for key, array in {**feed, "output": session.run(None, feed)[0]}.items():
            np.save(f"{sys.argv[1]}/{name}-{size[0]}-{key}.npy", array)
