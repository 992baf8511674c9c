"""The race's protocol for language models, whose problems are `FOLDER decode CONTEXT` and `FOLDER prefill TOKENS`."""

import json
import sys
from collections.abc import Callable
from pathlib import Path

from ort_worker import take_turn

Run = Callable[[], object]
# Takes a folder, the threads, a context, and tokens. Returns a name, and a run of the tokens after the context.
Prepare = Callable[[Path, int, list[int], list[int]], tuple[str, Run]]


def parse(problem: str) -> tuple[Path, list[int], list[int]]:
    """Return a problem's folder, its context, and the tokens to time."""
    folder, work, count = problem.rsplit(maxsplit=2)
    tokens = [i * 7 % 100 + 3 for i in range(int(count))]  # Every vocabulary has these.
    if work not in ("decode", "prefill") or not tokens:
        raise ValueError("want FOLDER decode CONTEXT or FOLDER prefill TOKENS, with a positive count")
    return (Path(folder), tokens, tokens[:1]) if work == "decode" else (Path(folder), [], tokens)


def serve(prepare: Prepare) -> None:
    """Answer requests until the input ends, on as many threads as the command's argument says."""
    run: Run | None = None
    for line in sys.stdin:
        request = json.loads(line)
        reply: dict[str, str | float]
        if request["problem"]:
            run = None  # Frees the last model before the next is loaded.
            try:
                folder, context, tokens = parse(request["problem"])
                impl, run = prepare(folder, int(sys.argv[1]), context, tokens)
                run()
                reply = {"impl": impl}
            except Exception as error:  # ONNX Runtime's errors have no narrower base.
                run, reply = None, {"error": f"{request['problem']}: {error}"}
        else:
            reply = {"seconds": take_turn(run, request["seconds"])} if run else {"error": "no problem is prepared"}
        print(json.dumps(reply), flush=True)
