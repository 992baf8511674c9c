"""Well-known networks with seeded weights, and the inputs to call them with. Nothing is downloaded."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
import torchvision
import transformers
from torch import Tensor, nn


@dataclass
class Network:
    """A module that takes and returns plain tensors."""

    module: nn.Module
    inputs: dict[str, dict[int, str]]  # The names of each input's dynamic axes.
    outputs: dict[str, dict[int, str]]
    # Inputs of several sizes. The first is traced, so its dynamic sizes differ from 0, 1 and each other.
    samples: list[tuple[Tensor, ...]]


@torch.no_grad()
def perturb_constants(module: nn.Module) -> nn.Module:
    """Add noise to parameters that start as all zeros or all ones, which would hide faults."""
    for parameter in module.parameters():
        if parameter.min() == parameter.max():
            parameter += torch.randn_like(parameter) * (0.1 if parameter.dim() == 1 else 0.02)
    return module.eval()


def images(batch: int) -> Tensor:
    """Make noisy patches of colour. Plain noise would give every image nearly the same logits."""
    return nn.functional.interpolate(torch.randn(batch, 3, 2, 2), 224) + 0.5 * torch.randn(batch, 3, 224, 224)


@torch.no_grad()
def calibrate_batch_norms(module: nn.Module) -> None:
    """Give batch norms the statistics of their inputs, which keeps activations near 1, as training does."""
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = None
            # A random network of full-gain layers amplifies rounding errors far more than a trained one.
            layer.weight *= 0.5
            layer.bias += 0.5
    module.train()(images(8))
    module.eval()


def classifier(module: nn.Module) -> Network:
    """Describe a classifier of 224x224 images."""
    calibrate_batch_norms(perturb_constants(module))
    return Network(module, {"image": {0: "batch"}}, {"logits": {0: "batch"}}, [(images(n),) for n in (2, 1, 5)])


def vit(layers: int | None) -> Network:
    """Build ViT-B/16."""
    torch.backends.mha.set_fastpath_enabled(False)  # The fused layer has no ONNX form.
    return classifier(torchvision.models.VisionTransformer(224, 16, layers or 12, 12, 768, 3072))


class Encoder(nn.Module):
    """BERT, returning its last hidden state."""

    def __init__(self, config: transformers.BertConfig) -> None:
        super().__init__()
        self.bert = transformers.BertModel(config, add_pooling_layer=False)

    def forward(self, *inputs: Tensor) -> Tensor:
        """Encode token ids, an attention mask and token types."""
        ids, mask, types = inputs
        return self.bert(input_ids=ids, attention_mask=mask, token_type_ids=types).last_hidden_state


def bert(depth: int, width: int, layers: int | None) -> Network:
    """Build a BERT encoder. Rows after the first are padded."""
    config = transformers.BertConfig(
        num_hidden_layers=layers or depth, hidden_size=width, intermediate_size=4 * width, initializer_range=width**-0.5
    )

    def sample(batch: int, length: int) -> tuple[Tensor, ...]:
        lengths = torch.randint(1, length + 1, (batch, 1))
        lengths[0] = length
        mask = (torch.arange(length) < lengths).long()
        return torch.randint(config.vocab_size, mask.shape) * mask, mask, torch.randint(2, mask.shape) * mask

    axes = {0: "batch", 1: "length"}
    return Network(
        perturb_constants(Encoder(config)),
        dict.fromkeys(["input_ids", "attention_mask", "token_type_ids"], axes),
        {"last_hidden_state": axes},
        [sample(3, 17), sample(1, 128), sample(1, 1), sample(8, 45)],
    )


class Decoder(nn.Module):
    """GPT-2, with its KV cache as a key and a value for each layer."""

    def __init__(self, config: transformers.GPT2Config) -> None:
        super().__init__()
        self.gpt = transformers.GPT2LMHeadModel(config)

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        """Map token ids, a mask, positions and the past cache to logits and the present cache."""
        ids, mask, positions, *past = inputs
        cache = transformers.DynamicCache()
        for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(keys, values, layer)
        logits = self.gpt(ids, attention_mask=mask, position_ids=positions, past_key_values=cache).logits
        return logits, *(half for layer in cache.layers for half in (layer.keys, layer.values))


def gpt2(layers: int | None) -> Network:
    """Build GPT-2. The samples include a prompt with an empty cache, and single decoding steps."""
    config = transformers.GPT2Config(n_layer=layers or 12, initializer_range=0.04)
    halves = [f"{layer}.{half}" for layer in range(config.n_layer) for half in ("key", "value")]

    def sample(batch: int, length: int, past: int) -> tuple[Tensor, ...]:
        ids = torch.randint(config.vocab_size, (batch, length))
        mask = torch.ones(batch, past + length, dtype=torch.int64)
        positions = torch.arange(past, past + length).repeat(batch, 1)
        cache = [torch.randn(batch, config.n_head, past, config.n_embd // config.n_head) for _ in halves]
        return ids, mask, positions, *cache

    axes = {0: "batch", 1: "length"}
    return Network(
        perturb_constants(Decoder(config)),
        {"input_ids": axes, "attention_mask": {0: "batch", 1: "total"}, "position_ids": axes}
        | {f"past_key_values.{half}": {0: "batch", 2: "past"} for half in halves},
        {"logits": axes} | {f"present.{half}": {0: "batch", 2: "total"} for half in halves},
        [sample(2, 3, 5), sample(1, 16, 0), sample(1, 1, 16), sample(3, 1, 40)],
    )


# Each builder takes a number of layers, which overrides the depth of a transformer.
BUILDERS: dict[str, Callable[[int | None], Network]] = {
    "resnet50": lambda _: classifier(torchvision.models.resnet50()),
    "minilm": partial(bert, 6, 384),
    "mobilenet-v2": lambda _: classifier(torchvision.models.mobilenet_v2()),
    "bert-base": partial(bert, 12, 768),
    "vit-b16": vit,
    "gpt2": gpt2,
}


def build(name: str, layers: int | None = None) -> Network:
    """Build a network, with the same weights and samples every time."""
    torch.manual_seed(0)
    return BUILDERS[name](layers)
