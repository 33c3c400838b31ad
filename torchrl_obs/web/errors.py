"""Why a page cannot be shown."""


class PageError(Exception):
    """Its message is for the user, and ``status`` is the HTTP status."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status
