from rheostat.authoring.validation import Shelf as Shelf  # old name
