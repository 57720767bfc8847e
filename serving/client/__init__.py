"""A client for TF Serving and the embedded server alike. Loads no TensorFlow.

Client or AsyncClient -> conversation (what to ask, and when to ask again) -> line (gRPC)
"""

from serving.client.clients import AsyncClient, Client
from serving.client.line import Certificate, Tls
from serving.client.prediction import ROWS_PER_REQUEST, Prediction
from serving.client.replicas import states_by_address
from serving.errors import ServerError

__all__ = [
    "ROWS_PER_REQUEST",
    "AsyncClient",
    "Certificate",
    "Client",
    "Prediction",
    "ServerError",
    "Tls",
    "states_by_address",
]
