"""app.py with more routes, whose requests @torch_deploy.batched joins."""

import torch_deploy

from benchmarks.asgi import batch_functions
from benchmarks.asgi.app import Body, app

_pad = torch_deploy.Pad({"input_ids": 0, "attention_mask": 0})
embed = torch_deploy.batched(batch_functions.MAX_BATCH, pad=_pad)(batch_functions.embed)
classify = torch_deploy.batched(batch_functions.MAX_BATCH, pad=_pad)(batch_functions.classify)


@app.post("/embed/batched", response_model=None)
async def embed_one(body: Body) -> object:
    (vector,) = await embed.submit([body.decode()])
    return vector


@app.post("/classify/batched", response_model=None)
async def classify_one(body: Body) -> object:
    (scores,) = await classify.submit([body.decode()])
    return scores
