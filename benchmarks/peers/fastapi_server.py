"""The FastAPI app that anyone would write around a SavedModel, on uvicorn with its fast extras."""

import json
import socket
import sys
from typing import Any

import numpy as np
import tensorflow as tf
import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel

model = tf.saved_model.load(sys.argv[1])
signature = model.signatures["serving_default"]
dtype = signature.structured_input_signature[1]["observation"].dtype.as_numpy_dtype
app = FastAPI()


class Request(BaseModel):
    instances: list[Any]


@app.post("/v1/models/{name}:predict")
def predict(name: str, request: Request) -> dict[str, Any]:
    outputs = signature(observation=tf.constant(np.array(request.instances, dtype)))
    rows = zip(
        outputs["action"].numpy().tolist(), outputs["q_values"].numpy().tolist(), strict=True
    )
    return {"predictions": [{"action": action, "q_values": values} for action, values in rows]}


if __name__ == "__main__":
    listening = socket.create_server(("127.0.0.1", 0))
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    print(json.dumps({"address": f"127.0.0.1:{listening.getsockname()[1]}"}), flush=True)
    uvicorn.Server(uvicorn.Config(app, access_log=False)).run([listening])
