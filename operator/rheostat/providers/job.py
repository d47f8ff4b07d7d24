from rheostat.providers.source import SourceDependencies as Surroundings  # old name

__all__ = ["Surroundings"]
