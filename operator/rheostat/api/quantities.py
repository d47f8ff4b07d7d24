from rheostat.api.units import parse_quantity as parse_quantity  # old name
