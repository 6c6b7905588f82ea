"""A service as people write it: one request at a time, with no batching, graphs or streams.

MODELS names a folder that models.py has filled, and JOBS the jobs to load.
"""

import io
import os
from collections.abc import Callable
from typing import Annotated, Any

import fastapi
import numpy
import PIL.Image
import torch
import transformers

MODELS, JOBS = os.environ["MODELS"], os.environ["JOBS"].split()
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
Body = Annotated[bytes, fastapi.Body(media_type="application/octet-stream")]


def _load(kind: Any, job: str) -> Any:
    return kind.from_pretrained(f"{MODELS}/{job}").to(DEVICE) if job in JOBS else None


# It plans anew for each length. Our pool turns it off, so the peers get that too.
torch.backends.cuda.enable_cudnn_sdp(False)
tokenizer = transformers.AutoTokenizer.from_pretrained(f"{MODELS}/tokenizer")
classifier = _load(transformers.AutoModelForSequenceClassification, "classify")
reranker = _load(transformers.AutoModelForSequenceClassification, "rerank")
resnet = _load(transformers.AutoModelForImageClassification, "image")
if "embed" in JOBS:
    import sentence_transformers

    embedder = sentence_transformers.SentenceTransformer(f"{MODELS}/embed", device=DEVICE)
app = fastapi.FastAPI()


def embed(body: bytes) -> Any:
    return embedder.encode(body.decode(), normalize_embeddings=True)[:8].tolist()


@torch.no_grad()
def classify(body: bytes) -> Any:
    inputs = tokenizer(body.decode(), return_tensors="pt", return_token_type_ids=False)
    return classifier(**inputs.to(DEVICE)).logits.float().softmax(-1)[0].tolist()


@torch.no_grad()
def image(body: bytes) -> Any:
    resized = PIL.Image.open(io.BytesIO(body)).resize((224, 224), PIL.Image.BILINEAR)
    pixels = torch.from_numpy(numpy.array(resized)).permute(2, 0, 1)[None] / 255
    return resnet(pixels.to(DEVICE, resnet.dtype)).logits.topk(5).values[0].tolist()


@torch.no_grad()
def rerank(body: bytes) -> Any:
    """The first line is the query, and each other one a passage. Returns their scores."""
    query, *passages = body.decode().splitlines()
    inputs = tokenizer([query] * len(passages), passages, padding=True, return_tensors="pt")
    return reranker(**inputs.to(DEVICE)).logits[:, 0].tolist()


def echo(body: bytes) -> Any:
    return [len(body)]


def _add_routes(job: Callable[[bytes], Any]) -> None:
    def in_a_thread(body: Body) -> object:
        return job(body)

    async def on_the_loop(body: Body) -> object:
        return job(body)

    app.post(f"/{job.__name__}/def", response_model=None)(in_a_thread)
    app.post(f"/{job.__name__}/async", response_model=None)(on_the_loop)


for each in embed, classify, image, rerank, echo:
    if each.__name__ in JOBS:
        _add_routes(each)
