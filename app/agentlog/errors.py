"""The error catalogue. Descriptions are fixed and public; the detail of a failure goes to the trace."""

from enum import StrEnum

# What reading JSON of an unexpected shape can raise.
MALFORMED = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)


class Code(StrEnum):
    """A stable error code. Those with an HTTP status are transport errors; the others are tool results."""

    description: str
    http_status: int | None

    def __new__(cls, code: str, description: str = "", http_status: int | None = None) -> "Code":
        member = str.__new__(cls, code)
        member._value_, member.description, member.http_status = code, description, http_status
        return member

    INVALID_REQUEST = "INVALID_REQUEST", "The request is not valid.", 400
    UNSUPPORTED_PROTOCOL_VERSION = "UNSUPPORTED_PROTOCOL_VERSION", "The protocol version is not supported.", 400
    INVALID_CURSOR = "INVALID_CURSOR", "The event cursor is not valid.", 400
    UNSUPPORTED_PARAMETER = "UNSUPPORTED_PARAMETER", "The request asks for something that agents do not do.", 400
    INVALID_CREDENTIALS = "INVALID_CREDENTIALS", "The application credentials are not valid.", 401
    APPLICATION_DISABLED = "APPLICATION_DISABLED", "The application is disabled.", 403
    COMPANY_INACTIVE = "COMPANY_INACTIVE", "The company is inactive.", 403
    ORIGIN_NOT_ALLOWED = "ORIGIN_NOT_ALLOWED", "The origin is not allowed.", 403
    INVALID_MCP_SESSION = "INVALID_MCP_SESSION", "The MCP session is missing or not valid. Initialize again.", 404
    METHOD_NOT_ALLOWED = "METHOD_NOT_ALLOWED", "Use POST or DELETE, or GET with Last-Event-ID.", 405
    NOT_ACCEPTABLE = "NOT_ACCEPTABLE", "Accept application/json on POST, and text/event-stream on GET.", 406
    REQUEST_TIMEOUT = "REQUEST_TIMEOUT", "The request body did not arrive in time.", 408
    AMBIGUOUS_RETRY = "AMBIGUOUS_RETRY", "The retry matches several recent runs. Send an Idempotency-Key.", 409
    PAYLOAD_TOO_LARGE = "PAYLOAD_TOO_LARGE", "The request body is too large.", 413
    UNSUPPORTED_MEDIA_TYPE = "UNSUPPORTED_MEDIA_TYPE", "The request body must be uncompressed application/json.", 415
    RATE_LIMITED = "RATE_LIMITED", "Too many requests. Retry later.", 429
    UNAVAILABLE = "UNAVAILABLE", "The service is unavailable. Retry later.", 503

    INVALID_ARGUMENTS = (
        "INVALID_ARGUMENTS",
        "The arguments are not valid. Send requestId (up to 128 bytes), message (up to 16 KiB) "
        "and optionally conversationId, all as text.",
    )
    INVALID_METADATA = (
        "INVALID_METADATA",
        "The subject or the labels are not valid. A subject is text of up to 256 characters. A run has up to 16 "
        "labels, inherited ones included, each a name of up to 64 characters with a text of up to 256.",
    )
    SUBJECT_CONFLICT = "SUBJECT_CONFLICT", "A conversation cannot change its subject."
    AGENT_NOT_AVAILABLE = "AGENT_NOT_AVAILABLE", "The agent is not available to this application."
    CONVERSATION_NOT_FOUND = "CONVERSATION_NOT_FOUND", "The conversation was not found."
    IDEMPOTENCY_CONFLICT = "IDEMPOTENCY_CONFLICT", "The requestId was already used with different input."
    REQUEST_IN_PROGRESS = "REQUEST_IN_PROGRESS", "The request is still running. Retry later."
    QUOTA_EXCEEDED = "QUOTA_EXCEEDED", "The application's execution quota is used up."
    MCP_AUTHORIZATION_REQUIRED = "MCP_AUTHORIZATION_REQUIRED", "A downstream system requires authorization."
    SKILL_DRIFTED = "SKILL_DRIFTED", "A tool has changed since its skill was published."
    ANSWER_INCOMPLETE = "ANSWER_INCOMPLETE", "The model's answer was cut short or filtered."
    BUDGET_EXCEEDED = "BUDGET_EXCEEDED", "The execution exceeded its budget."
    CONTEXT_TOO_LONG = "CONTEXT_TOO_LONG", "The message is too long for the model, even with no earlier turns."
    EXECUTION_CANCELLED = "EXECUTION_CANCELLED", "The execution was cancelled."
    EXECUTION_FAILED = "EXECUTION_FAILED", "The execution failed."
    OUTCOME_UNKNOWN = "OUTCOME_UNKNOWN", "An action may or may not have taken effect. It was not repeated."
    RESULT_ERASED = "RESULT_ERASED", "The result has been erased."
    ANSWER_RESTARTED = "ANSWER_RESTARTED", "The answer began again, so the text streamed so far is not part of it."


class Refused(Exception):
    """A request that is turned away: it started no run and changed nothing."""

    def __init__(self, code: Code, *, http_status: int | None = None, retry_after: int | None = None) -> None:
        self.code = code
        self.http_status = http_status or code.http_status
        self.retry_after = retry_after


class Unavailable(Refused):
    """The store cannot be read or written now. Nothing was acknowledged."""

    def __init__(self) -> None:
        super().__init__(Code.UNAVAILABLE, retry_after=1)


class StillRead(Unavailable):
    """Another program's open transaction keeps old pages in the database's files."""


class NotDecided(Exception):
    """A person's decision that was not taken, with the HTTP status that says why."""

    def __init__(self, http_status: int, why: str) -> None:
        super().__init__(why)
        self.http_status = http_status


class UserError(Exception):
    """Something that the operator must put right. Its message is shown as it is, with no traceback."""
