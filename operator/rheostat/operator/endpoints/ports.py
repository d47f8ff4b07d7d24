from rheostat.operator.endpoints.routers import PortAllocator as Ports  # old name  # noqa
