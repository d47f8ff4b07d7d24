from rheostat.authoring.explain import as_text as lines  # old name

__all__ = ["lines"]
