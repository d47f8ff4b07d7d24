from rheostat.authoring.simulation.trace import rfc3339 as rfc3339  # old name
