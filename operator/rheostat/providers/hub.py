from rheostat.providers.registry import SourceRegistry as Sources  # old name

__all__ = ["Sources"]
