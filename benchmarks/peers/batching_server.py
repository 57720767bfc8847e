"""The servicer that a careful engineer would write: `grpc.aio`, and one call of the model for all
the requests that arrived during the last one."""

import asyncio
import json
import sys
from typing import Any

import grpc
import numpy as np
import tensorflow as tf
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc


class Servicer(prediction_service_pb2_grpc.PredictionServiceServicer):
    def __init__(self, model_dir: str) -> None:
        self.model = tf.saved_model.load(model_dir)
        self.signature = self.model.signatures["serving_default"]
        self.queue: asyncio.Queue[tuple[np.ndarray, asyncio.Future[Any]]] = asyncio.Queue()

    async def Predict(self, request: Any, context: grpc.aio.ServicerContext) -> Any:
        outputs = asyncio.get_running_loop().create_future()
        self.queue.put_nowait((tf.make_ndarray(request.inputs["observation"]), outputs))
        response = predict_pb2.PredictResponse()
        for name, value in (await outputs).items():
            response.outputs[name].CopyFrom(tf.make_tensor_proto(value))
        return response

    def run(self, batch: np.ndarray) -> dict[str, np.ndarray]:
        outputs = self.signature(observation=tf.constant(batch))
        return {name: value.numpy() for name, value in outputs.items()}

    async def run_batches(self) -> None:
        while True:
            waiting = [await self.queue.get()]
            while not self.queue.empty():
                waiting.append(self.queue.get_nowait())
            batch = np.concatenate([rows for rows, _ in waiting])
            outputs, start = await asyncio.to_thread(self.run, batch), 0
            for rows, answer in waiting:
                end = start + len(rows)
                answer.set_result({name: value[start:end] for name, value in outputs.items()})
                start = end


async def serve(model_dir: str) -> None:
    server, servicer = grpc.aio.server(), Servicer(model_dir)
    prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(servicer, server)
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    print(json.dumps({"address": f"127.0.0.1:{port}"}), flush=True)
    await servicer.run_batches()


if __name__ == "__main__":
    asyncio.run(serve(sys.argv[1]))
