from rheostat.api.scaling_window import Wake as Wake  # old name
