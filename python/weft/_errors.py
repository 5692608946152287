"""What a call can raise."""

from grpc import StatusCode


class WeftError(Exception):
    """A call failed. `message` has the address and the words of each server that it failed at."""

    def __init__(self, code: StatusCode, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return f"{self.code.name}: {self.message}"


class InvalidRequestError(WeftError):
    """The request is wrong or too large."""


class NotFoundError(WeftError):
    """No model or adapter has that name."""


class AccessError(WeftError):
    """The API key is not accepted, or the server does not allow the call."""


class PreconditionError(WeftError):
    """The server has another fingerprint, no chat template, or already an adapter of that name."""


class UnavailableError(WeftError):
    """No server could finish the call."""


class OverloadedError(UnavailableError):
    """The server's queue stayed full."""


class DeadlineError(WeftError):
    """The client's `timeout` has passed."""


class ParseError(ValueError):
    """What the model wrote does not fit the pydantic model."""


_ERROR_TYPES: dict[StatusCode, type[WeftError]] = {
    StatusCode.INVALID_ARGUMENT: InvalidRequestError,
    StatusCode.RESOURCE_EXHAUSTED: InvalidRequestError,
    StatusCode.NOT_FOUND: NotFoundError,
    StatusCode.UNAUTHENTICATED: AccessError,
    StatusCode.PERMISSION_DENIED: AccessError,
    StatusCode.FAILED_PRECONDITION: PreconditionError,
    StatusCode.ALREADY_EXISTS: PreconditionError,
    StatusCode.UNAVAILABLE: UnavailableError,
    StatusCode.ABORTED: UnavailableError,
    StatusCode.CANCELLED: UnavailableError,
    StatusCode.DEADLINE_EXCEEDED: DeadlineError,
}


def error_for(code: StatusCode, message: str) -> WeftError:
    return _ERROR_TYPES.get(code, WeftError)(code, message)
