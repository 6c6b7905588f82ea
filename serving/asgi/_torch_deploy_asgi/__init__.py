"""`torch-deploy serve`: an ASGI app under uvicorn, with interpreters in place of its processes.

    supervisor.py    holds the socket, takes the signals, and imports no torch
      process.py     one pool; a crash takes all its workers
        worker.py    one interpreter, with uvicorn's server on its thread

No request passes through the first two. The three talk only through worker_table.py.
"""
