from rheostat.providers.address_filter import AddressFilter as Guard  # old name

__all__ = ["Guard"]
