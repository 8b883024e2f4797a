"""Writes the node cases that the `onnx` package generates. Usage: python3 scripts/onnx/node_cases.py FOLDER"""

import sys
import warnings

from case_file import describe, write
from onnx.backend.test.case.node import collect_testcases

warnings.simplefilter("ignore")
cases = [
    describe(case.name.removeprefix("test_"), case.model, case.data_sets, rtol=case.rtol, atol=case.atol)
    for case in collect_testcases(None)
]
write(sys.argv[1], "node", cases)
