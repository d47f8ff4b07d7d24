from rheostat.api.units import parse_duration as parse_duration  # old name  # noqa
from rheostat.api.units import format_duration as format_duration  # old name
