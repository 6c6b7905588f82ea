"""A classifier on Ray Serve, with a pool in each replica. See docs/serving/ray.md."""

from typing import Any

import torch_deploy
from ray import serve
from starlette.requests import Request
from starlette.responses import JSONResponse


def load(name: str) -> Any:
    """Runs in each interpreter."""
    from examples.classify.classifier import Classifier

    return Classifier(name, torch_deploy.current_device())


class Classify:
    def __init__(self, name: str, interpreters: int) -> None:
        # Ray shows a replica only its own GPU, which is then the pool's default device.
        pool = torch_deploy.Pool(interpreters)
        self._model = pool.replicate(load, (name,), share="parameters").batched(retry_alone=True)

    async def __call__(self, request: Request) -> JSONResponse:
        try:
            ((label, score),) = await self._model.submit([(await request.body()).decode()])
        except ValueError as error:
            return JSONResponse({"error": str(error)}, status_code=400)
        return JSONResponse({"label": label, "score": score})


def build(arguments: dict[str, str]) -> serve.Application:
    """Takes replicas=N, interpreters=N, model=NAME and per=gpu or per=node."""
    interpreters = int(arguments.get("interpreters", 2))
    placements: dict[str, dict[str, Any]] = {
        "gpu": {"ray_actor_options": {"num_cpus": interpreters, "num_gpus": 1}},
        "node": {"ray_actor_options": {"num_cpus": interpreters}, "max_replicas_per_node": 1},
    }
    if (per := arguments.get("per", "node")) not in placements:
        raise ValueError(f"Unknown per={per}. Choose gpu or node.")
    deployment = serve.deployment(
        Classify,
        num_replicas=int(arguments.get("replicas", 1)),
        max_ongoing_requests=16 * interpreters,  # enough to fill each one's batches
        **placements[per],
    )
    return deployment.bind(arguments.get("model", ""), interpreters)
