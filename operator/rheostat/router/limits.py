"""The router's own answers."""

import json


class Refused(Exception):
    """Shaped as model servers shape their errors."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.body = json.dumps({"error": {"message": message, "type": "rheostat", "code": status}}).encode()
        self.headers = {"content-type": "application/json"}
        if status in (429, 503):
            self.headers["retry-after"] = "1"
