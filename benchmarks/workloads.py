"""The models that the throughput benchmark serves, with seeded random weights."""

import threading

import torch

# Width, heads, layers and tokens.
TRANSFORMERS = {"small": (64, 4, 4, 8), "bert": (768, 12, 12, 32)}
TOLERANCES = {"float32": 1e-3, "float16": 5e-2}
_seeding = threading.Lock()  # Threads have one generator between them.


def make_request(name: str) -> torch.Tensor:
    width, _, _, tokens = TRANSFORMERS[name]
    return torch.randn(1, tokens, width, generator=torch.Generator().manual_seed(1))


class Workload:
    """Takes a request in float32 on the CPU, and answers likewise."""

    def __init__(self, name: str, device: str, precision: str) -> None:
        width, heads, layers, _ = TRANSFORMERS[name]
        with _seeding:
            torch.manual_seed(0)
            # With SiLU they run as eager Python, as most models do, and not as one fused call.
            blocks = [
                torch.nn.TransformerEncoderLayer(
                    width, heads, 4 * width, 0.0, torch.nn.SiLU(), batch_first=True
                )
                for _ in range(layers)
            ]
        self.device, self.dtype = device, getattr(torch, precision)
        self.model = torch.nn.Sequential(*blocks).eval().to(device, self.dtype)

    @torch.inference_mode()
    def __call__(self, request: torch.Tensor) -> torch.Tensor:
        return self.model(request.to(self.device, self.dtype)).cpu().float()
