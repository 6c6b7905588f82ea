"""A service as people write it: one request at a time, with no batching, graphs or streams.

MODELS names a folder that models.py has filled.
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

MODELS = os.environ["MODELS"]
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
Body = Annotated[bytes, fastapi.Body(media_type="application/octet-stream")]

# It plans anew for each length. Our pool turns it off, so the peers get that too.
torch.backends.cuda.enable_cudnn_sdp(False)
tokenizer = transformers.AutoTokenizer.from_pretrained(f"{MODELS}/classify")
embedder = transformers.AutoModel.from_pretrained(f"{MODELS}/embed").to(DEVICE)
classifier = transformers.AutoModelForSequenceClassification.from_pretrained(f"{MODELS}/classify")
classifier.to(DEVICE)
resnet = transformers.AutoModelForImageClassification.from_pretrained(f"{MODELS}/image").to(DEVICE)
app = fastapi.FastAPI()


def _tokens(body: bytes) -> Any:
    return tokenizer(body.decode(), return_tensors="pt", return_token_type_ids=False).to(DEVICE)


@torch.no_grad()
def embed(body: bytes) -> Any:
    pooled = embedder(**_tokens(body)).last_hidden_state.mean(1)
    return torch.nn.functional.normalize(pooled)[0, :8].tolist()


@torch.no_grad()
def classify(body: bytes) -> Any:
    return classifier(**_tokens(body)).logits.softmax(-1)[0].tolist()


@torch.no_grad()
def image(body: bytes) -> Any:
    resized = PIL.Image.open(io.BytesIO(body)).resize((224, 224), PIL.Image.BILINEAR)
    pixels = torch.from_numpy(numpy.array(resized)).permute(2, 0, 1)[None] / 255
    return resnet(pixels.to(DEVICE, resnet.dtype)).logits.topk(5).values[0].tolist()


def echo(body: bytes) -> Any:
    return [len(body)]


def _add_routes(job: Callable[[bytes], Any]) -> None:
    def in_a_thread(body: Body) -> object:
        return job(body)

    async def on_the_loop(body: Body) -> object:
        return job(body)

    app.post(f"/{job.__name__}/def", response_model=None)(in_a_thread)
    app.post(f"/{job.__name__}/async", response_model=None)(on_the_loop)


for each in embed, classify, image, echo:
    _add_routes(each)
