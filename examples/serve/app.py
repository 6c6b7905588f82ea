"""The HTTP routes."""

import json
from collections.abc import AsyncIterator

import prometheus_client
import torch_deploy
from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, StreamingResponse
from pydantic import BaseModel, ConfigDict, Field

from examples.serve.body_limit import BodyLimit
from examples.serve.metrics import PoolCollector

BODY_LIMIT = 64 * 1024


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Classification(Body):
    text: str = Field(min_length=1)


class Generation(Body):
    prompt: str = Field(min_length=1)
    max_tokens: int = Field(32, ge=1, le=512)
    temperature: float = Field(0, ge=0, le=10)
    seed: int = Field(0, ge=0, lt=2**63)


def summary(error: Exception) -> str:
    """Without the stack that may follow, which is no business of a client's."""
    return str(error).partition("\n")[0].removesuffix(", at:")


def overloaded(request: Request, error: Exception) -> Response:
    return JSONResponse({"detail": summary(error)}, 503, headers={"Retry-After": "1"})


def malformed(request: Request, error: RequestValidationError) -> Response:
    # FastAPI's own answer repeats the input, and fails on what JSON or UTF-8 cannot hold.
    problems = [{"loc": each["loc"], "msg": each["msg"]} for each in error.errors()]
    return Response(json.dumps({"detail": problems}), 422, media_type="application/json")


async def as_lines(first: str | None, rest: torch_deploy.Stream) -> AsyncIterator[str]:
    with rest:  # A client that hangs up frees the interpreter.
        try:
            while first is not None:
                yield json.dumps({"text": first}) + "\n"
                first = await anext(rest, None)
        except Exception as error:  # The status has been sent already.
            yield json.dumps({"error": f"{type(error).__name__}: {summary(error)}"}) + "\n"


def create_app(
    pool: torch_deploy.Pool, classifier: torch_deploy.Replicated, generator: torch_deploy.Replicated
) -> FastAPI:
    app = FastAPI(title="rules_pytorch example server")
    app.add_middleware(BodyLimit, limit=BODY_LIMIT)
    app.add_exception_handler(RequestValidationError, malformed)
    for error in (torch_deploy.PoolError, TimeoutError):
        app.add_exception_handler(error, overloaded)
    registry = prometheus_client.CollectorRegistry()
    registry.register(PoolCollector(pool, {"classifier": classifier, "generator": generator}))

    @app.post("/classify")
    async def classify(request: Classification) -> dict[str, str | float]:
        try:
            ((label, score),) = await classifier.submit([request.text])
        except ValueError as error:
            raise HTTPException(422, str(error)) from error
        return {"label": label, "score": score}

    @app.post("/generate")
    async def generate(request: Generation) -> Response:
        """Streams a line of JSON for each token."""
        pieces = generator.stream(**request.model_dump())
        try:
            first = await anext(pieces, None)
        except ValueError as error:
            raise HTTPException(422, str(error)) from error
        return StreamingResponse(as_lines(first, pieces), media_type="application/x-ndjson")

    @app.get("/health")
    async def health() -> dict[str, str | int]:
        """Fails once only a restart can help, so that a supervisor does that."""
        stats = pool.stats()
        if stats.failure:
            raise HTTPException(503, stats.failure)
        return {"status": "ok", "interpreters": pool.size, "waiting": stats.queue_depth}

    @app.get("/metrics")
    async def metrics() -> Response:
        text = prometheus_client.generate_latest(registry)
        return Response(text, media_type=prometheus_client.CONTENT_TYPE_LATEST)

    return app
