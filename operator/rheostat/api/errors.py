from rheostat.api.base import FieldError as FieldError  # old name
from rheostat.api.base import Invalid as Invalid  # old name
from rheostat.api.base import field_path as field_path  # old name
from rheostat.api.base import parse as parse  # old name
