"""A transformer that predicts the next token, for the checks and the benchmark."""

from typing import Any

import torch
from torch import nn

VOCABULARY = 1024
WORDS_IN_USE = 16  # which a few steps can learn


def build_model(width: int, depth: int) -> Any:
    """The same weights in every process."""
    torch.manual_seed(0)
    layers = [
        nn.TransformerEncoderLayer(
            width, width // 64, 4 * width, dropout=0.0, batch_first=True, norm_first=True
        )
        for _ in range(depth)
    ]
    ends = nn.LayerNorm(width), nn.Linear(width, VOCABULARY)
    return nn.Sequential(nn.Embedding(VOCABULARY, width), *layers, *ends).cuda()


def draw_tokens(seed: int, sequences: int, length: int) -> Any:
    generator = torch.Generator().manual_seed(seed)
    return torch.randint(WORDS_IN_USE, (sequences, length + 1), generator=generator).cuda()


def train_step(model: Any, optimizer: Any, tokens: Any) -> Any:
    optimizer.zero_grad()
    logits = model(tokens[:, :-1])
    loss = nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())
    loss.backward()
    optimizer.step()
    return loss.detach()
