"""For the benchmark: a JPEG to a score, with a seeded Faster R-CNN."""

import io

import numpy
import PIL.Image
import torch
from fastapi import FastAPI, Request
from torchvision.models import detection

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
torch.set_num_threads(1)
torch.manual_seed(0)
model = detection.fasterrcnn_mobilenet_v3_large_320_fpn(weights=None, weights_backbone=None)
for weight in model.requires_grad_(False).parameters():
    if weight.ndim > 1:  # With much more or less spread than this, it detects nothing.
        weight.normal_(0, 1.3 * weight[0].numel() ** -0.5)
    elif weight.min() != 1:
        weight.zero_()
model.eval().to(DEVICE)
app = FastAPI()


@app.post("/detect")
async def detect(request: Request):
    pixels = numpy.array(PIL.Image.open(io.BytesIO(await request.body())))
    (found,) = model([torch.from_numpy(pixels).to(DEVICE).permute(2, 0, 1) / 255])
    return found["scores"].sum().item()
