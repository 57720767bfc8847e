"""The errors that a caller of this package catches."""

import grpc

from dqn_core.errors import BadInput, DqnError

__all__ = ["BadInput", "DqnError", "ServerError"]


class ServerError(DqnError):
    """A call failed, with the gRPC status `code`."""

    def __init__(self, message: str, code: grpc.StatusCode) -> None:
        super().__init__(message)
        self.code = code
        if code in (grpc.StatusCode.NOT_FOUND, grpc.StatusCode.INVALID_ARGUMENT):
            self.exit_status = BadInput.exit_status
