"""The servicer that anyone would write around a SavedModel, with the libraries' defaults."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc
import tensorflow as tf
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc


class Servicer(prediction_service_pb2_grpc.PredictionServiceServicer):
    def __init__(self, model_dir: str) -> None:
        self.model = tf.saved_model.load(model_dir)
        self.signature = self.model.signatures["serving_default"]

    def Predict(self, request: Any, context: grpc.ServicerContext) -> Any:
        observation = tf.constant(tf.make_ndarray(request.inputs["observation"]))
        response = predict_pb2.PredictResponse()
        for name, value in self.signature(observation=observation).items():
            response.outputs[name].CopyFrom(tf.make_tensor_proto(value.numpy()))
        return response


if __name__ == "__main__":
    server = grpc.server(ThreadPoolExecutor(32))
    prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(
        Servicer(sys.argv[1]), server
    )
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    print(json.dumps({"address": f"127.0.0.1:{port}"}), flush=True)
    server.wait_for_termination()
