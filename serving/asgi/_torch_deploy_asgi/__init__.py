"""`torch-deploy serve`: an ASGI app under uvicorn, in every interpreter of a pool."""
