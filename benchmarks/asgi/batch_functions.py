"""The text jobs of app.py for many rows at once. Each way of batching calls these."""

from typing import Any

import torch

from benchmarks.asgi import app

MAX_BATCH = 64


def embed(texts: list[str]) -> Any:
    vectors = app.embedder.encode(texts, batch_size=len(texts), normalize_embeddings=True)
    return vectors[:, :8].tolist()


@torch.no_grad()
def classify(texts: list[str]) -> Any:
    inputs = app.tokenizer(texts, padding=True, return_tensors="pt", return_token_type_ids=False)
    return app.classifier(**inputs.to(app.DEVICE)).logits.float().softmax(-1).tolist()
