"""Time godnn against PyTorch on the same NVIDIA GPU, in alternating rounds.

    go build ./cmd/godnn && python bench/gpu_race.py --godnn ./godnn --lists DIR

DIR holds benchdnn's problem lists. PyTorch replays a CUDA graph, channels-last, with batch norms folded and cuDNN's
search on. Both sides run on random data. A ratio is the peer's time divided by ours, the median of the rounds.
"""

import argparse
import json
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import gpu_networks
import numpy as np
import torch
import torchvision
import transformers
from torch import Tensor
from torch.fx.experimental.optimization import fuse
from torch.nn import functional

Work = Callable[[], object]
Result = dict[str, Any]  # One line of godnn's JSON.

GEMMS = ["4096x4096:4096x4096", "8192x8192:8192x8192", "4096x768:768x3072", "4096x3072:3072x768", "6304x768:768x2304"]
TYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32, "tf32": torch.float32, "s8": torch.int8}
# Convolutions whose channels are no multiple of 64.
ODD_CONVS = [
    "ic96ih56oc96kh3ph1",
    "ic48ih56oc48kh3ph1",
    "ic160ih28oc160kh3ph1",
    "ic80ih28oc200kh1",
    "ic336ih14oc336kh1",
]
ROW_LENGTHS = [32, 33, 49, 52, 77, 90, 125, 145, 197, 1000, 4096, 12001, 30522, 50257, 128256]
ROW_LENGTHS += [151936, 2**18, 2**19, 1000003, 2**21, 2**22, 2**24]
NETWORK_TOLERANCE = 2e-2  # Relative L2 error of f16 against PyTorch in f32.
PEER_SECONDS = 0.03  # For each problem and round. godnn gets as long.


@dataclass
class Row:
    """Commands of godnn, and how PyTorch does each problem that they report."""

    name: str
    commands: list[list[str]]
    peer: Callable[[Result], Work]


def noise(dtype: torch.dtype, *dims: int) -> Tensor:
    """Make a random tensor, channels-last if it has four dims."""
    values = (torch.rand(dims, device="cuda") * 2 - 1) * (1 if dtype.is_floating_point else 7)
    return values.to(dtype, memory_format=torch.channels_last if len(dims) == 4 else torch.contiguous_format)


def last_numbers(result: Result) -> list[int]:
    """Return the numbers in the descriptor that ends a problem line."""
    return [int(n) for n in re.findall(r"\d+", result["problem"].split()[-1])]


def gemm(kind: str, result: Result) -> Work:
    """Multiply by weights that are laid out as in a linear layer."""
    m, k, _, n = last_numbers(result)
    torch.backends.cuda.matmul.allow_tf32 = kind == "tf32"
    return partial(torch._int_mm if kind == "s8" else torch.mm, noise(TYPES[kind], m, k), noise(TYPES[kind], n, k).T)


def fp8_gemm(result: Result) -> Work:
    """Multiply in e4m3 to bf16, with the sums that PyTorch takes by default."""
    m, k, _, n = last_numbers(result)
    a, b = (noise(torch.half, rows, k).to(torch.float8_e4m3fn) for rows in (m, n))
    one = torch.ones((), device="cuda")
    return partial(torch._scaled_mm, a, b.T, one, one, out_dtype=torch.bfloat16)


def conv(result: Result) -> Work:
    """Run a square convolution, or one of its gradients."""
    shape = {key: int(n) for key, n in re.findall(r"([a-z]+)(\d+)", result["problem"].split()[-1].split("_n")[0])}
    source = noise(torch.half, shape["mb"], shape["ic"], shape["ih"], shape["ih"])
    weights = noise(torch.half, shape["oc"], shape["ic"], shape["kh"], shape["kh"])
    stride, pad = [shape["sh"]] * 2, [shape["ph"]] * 2
    if result["dir"] == "FWD_I":
        return partial(functional.conv2d, source, weights, None, stride, pad)
    gradient = noise(torch.half, shape["mb"], shape["oc"], shape["oh"], shape["oh"])
    wanted = [result["dir"] == "BWD_D", result["dir"] == "BWD_W", False]
    backward = torch.ops.aten.convolution_backward
    return partial(backward, gradient, source, weights, None, stride, pad, [1, 1], False, [0, 0], 1, wanted)


def attention(result: Result) -> Work:
    """Run self-attention with the kernel that PyTorch picks."""
    operands = [noise(torch.half, *last_numbers(result)[:4]).contiguous() for _ in range(3)]
    return partial(functional.scaled_dot_product_attention, *operands, is_causal="causal" in result["problem"])


def copy(result: Result) -> Work:
    """Move as many bytes as the problem reads and writes, with a kernel: a graph's large copies are a third slower."""
    source = noise(torch.float32, round(result["gb_per_s"] * result["median_ms"] * 1e6 / 2 / 4096) * 1024)
    return partial(torch.neg, source, out=torch.empty_like(source))


def network(name: str, batch: int, compiled: bool, _: Result) -> Work:
    """Run a network in f16."""
    if name == "resnet50":
        module = fuse(torchvision.models.resnet50().eval()).to(memory_format=torch.channels_last)
        inputs = noise(torch.half, batch, 3, 224, 224)
    else:
        module = transformers.BertModel(transformers.BertConfig()).eval()
        inputs = torch.randint(module.config.vocab_size, (batch, 128), device="cuda")
    module = module.cuda().half()
    return partial(torch.compile(module, dynamic=False) if compiled else module, inputs)


def exported(godnn: Path, folder: Path, batch: int, result: Result) -> Work:
    """Run a network of gpu_networks in f16. At batch 1, first check that godnn agrees with it."""
    name = Path(result["model"]).stem
    module, dims = gpu_networks.build(name).cuda(), gpu_networks.NETWORKS[name][1]
    if batch == 1:
        x = noise(torch.float32, 1, *dims).contiguous()
        np.save(folder / "x.npy", x.cpu().numpy())
        run_godnn(
            godnn, ["run", result["model"], "--fpmath=f16", f"--input={folder / 'x.npy'}", f"--out={folder / name}"]
        )
        with torch.no_grad():
            want, got = module(x).cpu().numpy(), np.load(folder / name / "output_0.npy")
        error = np.linalg.norm(got - want) / np.linalg.norm(want)
        if not error <= NETWORK_TOLERANCE:
            raise ValueError(f"{name} is off by {error}")
    if any(isinstance(layer, torch.nn.BatchNorm2d) for layer in module.modules()):
        module = fuse(module)
    return partial(module.half().to(memory_format=torch.channels_last), noise(torch.half, batch, *dims))


def network_rows(godnn: Path, folder: Path) -> Iterator[Row]:
    """List a row of all the other networks for each batch."""
    for batch in (1, 64):
        options = ["--fpmath=f16", f"--batch={batch}", f"--repeat={30 if batch == 1 else 8}"]
        commands = [["run", str(folder / f"{name}.onnx"), *options] for name in gpu_networks.NETWORKS]
        yield Row(f"networks-batch{batch}", commands, partial(exported, godnn, folder, batch))


def rows(lists: Path) -> Iterator[Row]:
    """List the rows of primitives and of the built-in networks."""
    bench = ["bench", "--mode=P", f"--max-ms-per-prb={PEER_SECONDS * 1000}"]
    for kind in TYPES:
        options = {"tf32": ["--attr-fpmath=tf32"], "s8": ["--dt=s8:s8:s32"]}.get(kind, [f"--dt={kind}"])
        yield Row(f"gemm-{kind}", [[*bench, "--matmul", *options, *GEMMS]], partial(gemm, kind))
    yield Row("gemm-fp8", [[*bench, "--matmul", "--dt=f8_e4m3:f8_e4m3:bf16", *GEMMS]], fp8_gemm)
    resnet = ["--conv", "--dt=f16", "--mb=64", f"--batch={lists / 'conv' / 'shapes_resnet_50_v1_5'}"]
    for name, direction in {"conv": "FWD_I", "conv-backward-data": "BWD_D", "conv-backward-weights": "BWD_W"}.items():
        yield Row(name, [[*bench, resnet[0], f"--dir={direction}", *resnet[1:]]], conv)
    yield Row("conv-odd-channels", [[*bench, "--conv", "--dir=FWD_I", "--dt=f16", "--mb=64", *ODD_CONVS]], conv)
    heads = "4x16x2048x64:4x16x64x2048:4x16x2048x64"
    options = ["--sdpa", "--dt=f16", "--ktag=abdc", "--mask=none,causal_top_left"]
    yield Row("attention", [[*bench, *options, heads]], attention)
    softmaxes = " ".join(f"{2**26 // length}x{length}" for length in ROW_LENGTHS)
    for name, problem in {
        "softmax-f16": f"--softmax --dir=FWD_I --sdt=f16 --ddt=f16 {softmaxes}",
        "softmax-f32": f"--softmax --dir=FWD_I --sdt=f32 --ddt=f32 {softmaxes}",
        "layer-norm": "--lnorm --dir=FWD_I --dt=f32,f16 --flags=CH 16384x4096 131072x768",
        "eltwise": "--eltwise --dir=FWD_I --dt=f32,f16 --alg=relu,gelu_erf 32768x4096",
        "one-row-matmul": "--matmul --dt=f32,f16 1x8192:8192x16384",
    }.items():
        yield Row(f"{name}-vs-copy", [[*bench, *problem.split()]], copy)
    for name, batch in [("resnet50", 1), ("resnet50", 64), ("bert-base", 1), ("bert-base", 32)]:
        command = ["run", name, "--fpmath=f16", f"--batch={batch}", "--repeat=30"]
        yield Row(f"{name}-batch{batch}", [command], partial(network, name, batch, False))
        yield Row(f"{name}-batch{batch}-compiled", [command], partial(network, name, batch, True))


@torch.no_grad()
def capture(work: Work, milliseconds: float) -> Callable[[], float]:
    """Capture a burst of some work, and return a function that times one item of it in milliseconds."""
    burst = max(1, min(50, round(1 / milliseconds)))
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            work()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(burst):
            work()

    def measure(_operands: Work = work) -> float:
        times: list[float] = []
        while len(times) < 3 or sum(times) < PEER_SECONDS:
            start = time.perf_counter()
            graph.replay()
            torch.cuda.synchronize()
            times.append(time.perf_counter() - start)
        return median(times) * 1000 / burst

    return measure


def run_godnn(godnn: Path, command: list[str], environment: dict[str, str] | None = None) -> list[Result]:
    """Run a command on the GPU, and return its results."""
    arguments = [str(godnn.resolve()), command[0], "--engine=gpu", "--json", *command[1:]]
    output = subprocess.run(arguments, check=True, stdout=subprocess.PIPE, text=True, env=environment).stdout
    return [json.loads(line) for line in output.splitlines()]


def race(godnn: Path, row: Row, rounds: int, each: bool) -> None:
    """Print the geometric mean and the worst of a row's ratios."""

    def run_all() -> list[Result]:
        return [result for command in row.commands for result in run_godnn(godnn, command)]

    results = run_all()
    peers = [capture(row.peer(result), result["median_ms"]) for result in results]
    passes = (run_all() if number else results for number in range(rounds))
    times = [[(peer(), ours["median_ms"]) for peer, ours in zip(peers, one, strict=True)] for one in passes]
    ratios = []
    for result, pairs in zip(results, zip(*times, strict=True), strict=True):
        ratios.append(median(theirs / ours for theirs, ours in pairs))
        if each:
            theirs, ours = (median(side) for side in zip(*pairs, strict=True))
            subject = result.get("problem") or Path(result["model"]).stem
            print(f"  {ratios[-1]:.2f} {theirs:8.4f} {ours:8.4f} ms", subject, result.get("impl", ""))
    print(f"{row.name:28} geomean {geometric_mean(ratios):.2f}  worst {min(ratios):.2f}  of {len(ratios)}", flush=True)


def time_start(godnn: Path) -> None:
    """Print how long a process takes to run ResNet-50, with godnn's and the driver's caches empty, and then filled."""
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"GODNN_CACHE_DIR": f"{folder}/godnn", "CUDA_CACHE_PATH": f"{folder}/driver"}
        for state in ("empty", "filled"):
            start = time.perf_counter()
            run_godnn(godnn, ["run", "resnet50", "--fpmath=f16", "--repeat=1"], environment)
            print(f"start, caches {state:14} {time.perf_counter() - start:.2f} s")


def main() -> None:
    """Run the rows that were asked for."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--godnn", type=Path, required=True, help="the built command")
    parser.add_argument("--lists", type=Path, required=True, help="oneDNN's tests/benchdnn/inputs")
    parser.add_argument("--rows", type=re.compile, default="", help="run only the rows that match")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--each", action="store_true", help="print every problem, with the peer's time and ours")
    options = parser.parse_args()
    torch.backends.cudnn.benchmark = True
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}")
    with tempfile.TemporaryDirectory() as folder:
        others = [row for row in network_rows(options.godnn, Path(folder)) if options.rows.search(row.name)]
        if others:
            with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
                list(pool.map(partial(gpu_networks.export, folder=Path(folder)), gpu_networks.NETWORKS))
        for row in [*(row for row in rows(options.lists) if options.rows.search(row.name)), *others]:
            race(options.godnn, row, options.rounds, options.each)
    if options.rows.search("start"):
        time_start(options.godnn)


if __name__ == "__main__":
    main()
