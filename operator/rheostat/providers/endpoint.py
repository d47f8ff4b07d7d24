from rheostat.providers.http_client import HttpClient as Endpoint  # old name

__all__ = ["Endpoint"]
