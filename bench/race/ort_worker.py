"""Time ONNX Runtime for the race: one JSON request per line on standard input, and one reply each."""

import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import onnx
import onnxruntime


def prepare(inputs: Path, threads: int) -> Callable[[], object]:
    """Return a function that runs the model beside a test_data_set folder on that folder's inputs."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(inputs.parent / "model.onnx", options, providers=["CPUExecutionProvider"])
    feed = {
        port.name: onnx.numpy_helper.to_array(onnx.load_tensor(inputs / f"input_{i}.pb"))
        for i, port in enumerate(session.get_inputs())
    }
    return lambda: session.run(None, feed)


def take_turn(run: Callable[[], object], seconds: float) -> float:
    """Return the median time of the runs that fit a turn, as takeTurn in worker.go does."""
    times: list[float] = []
    while sum(times[1:]) < seconds and not (times and times[0] > 5 * seconds):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:] or times)


def main() -> None:
    """Answer requests until the input ends."""
    for line in sys.stdin:
        request = json.loads(line)
        reply: dict[str, str | float]
        if request["problem"]:
            run = prepare(Path(request["problem"]), int(sys.argv[1]))
            run()
            reply = {"impl": f"onnxruntime {onnxruntime.__version__}"}
        else:
            reply = {"seconds": take_turn(run, request["seconds"])}
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    main()
