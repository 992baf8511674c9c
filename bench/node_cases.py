"""Write ONNX's conformance cases, which its package holds only as code, in ONNX's test layout.

python bench/node_cases.py DIR && GODNN_TEST_ONNX_NODES=DIR go test ./onnx
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

CONVERTERS = {
    "tensor_type": numpy_helper.from_array,
    "sequence_type": numpy_helper.from_list,
    "optional_type": numpy_helper.from_optional,
    "map_type": numpy_helper.from_dict,
}


def write_values(folder: Path, role: str, ports: list[onnx.ValueInfoProto], values: list[Any]) -> None:
    """Save the inputs or the outputs of a data set."""
    folder.mkdir(parents=True, exist_ok=True)
    for i, (port, value) in enumerate(zip(ports, values, strict=False)):
        convert = CONVERTERS[port.type.WhichOneof("value")]
        proto = value if isinstance(value, onnx.TensorProto) else convert(value, port.name)
        (folder / f"{role}_{i}.pb").write_bytes(proto.SerializeToString())


def main() -> None:
    """Write every case under the folder that the command line names."""
    with np.errstate(all="ignore"):  # some cases overflow on purpose
        cases = collect_testcases()
    for case in cases:
        folder, graph = Path(sys.argv[1]) / case.name, case.model.graph
        for index, (inputs, outputs) in enumerate(case.data_sets):
            write_values(folder / f"test_data_set_{index}", "input", graph.input, inputs)
            write_values(folder / f"test_data_set_{index}", "output", graph.output, outputs)
        onnx.save(case.model, folder / "model.onnx")


if __name__ == "__main__":
    main()
