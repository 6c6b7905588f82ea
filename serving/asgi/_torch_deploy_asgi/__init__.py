"""`torch-deploy serve`: an ASGI app under uvicorn, with interpreters in place of its processes.

    supervisor.py          holds the socket, takes the signals, and imports no torch
      process.py           one pool; a crash takes all its workers
        worker.py          one interpreter, with uvicorn's server on its thread
          batch_calls.py   sends the calls of batched functions to the second pool
        batch_pool.py      a second pool, if the app has batched functions
          batch_worker.py  one interpreter, which has the app but takes no connections

No request passes through the supervisor's or the process's own Python. They learn how the
interpreters are from worker_table.py.
"""
