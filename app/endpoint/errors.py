"""Errors in OpenAI's format."""

from fastapi.responses import JSONResponse

from llm_studio.serving.protocol import RequestOutput

_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_GENERATION_ERRORS = {
    "input": (400, "invalid_value", "messages"),
    "unsupported": (400, "unsupported_parameter", None),
    "too_long": (400, "context_length_exceeded", "messages"),
    "busy": (503, "device_busy", None),
    "internal": (500, "model_failed", None),
}


class EndpointError(Exception):
    def __init__(self, status: int, message: str, code: str | None = None, param: str | None = None) -> None:
        super().__init__(message)
        self.status, self.code, self.param = status, code, param

    @classmethod
    def from_output(cls, output: RequestOutput) -> "EndpointError":
        status, code, param = _GENERATION_ERRORS[output.error_type or "internal"]
        return cls(status, str(output.error), code, output.error_param or param)

    def to_json(self) -> dict[str, dict[str, str | None]]:
        error_type = _ERROR_TYPES.get(self.status, "server_error" if self.status >= 500 else "invalid_request_error")
        message, param = (text and text.encode(errors="replace").decode() for text in (str(self), self.param))
        return {"error": {"message": message, "type": error_type, "param": param, "code": self.code}}

    def to_response(self) -> JSONResponse:
        """Returns the error response. A 503 forbids retries, since other work outlasts them and they only delay it."""
        headers = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 503: {"X-Should-Retry": "false"}}
        return JSONResponse(self.to_json(), self.status, headers.get(self.status))
