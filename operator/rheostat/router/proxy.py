from rheostat.router.http_proxy import HttpProxy as Proxy  # old name

__all__ = ["Proxy"]
