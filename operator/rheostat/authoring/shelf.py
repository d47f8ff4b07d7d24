from rheostat.authoring.validation import PolicySet as Shelf  # old name

__all__ = ["Shelf"]
