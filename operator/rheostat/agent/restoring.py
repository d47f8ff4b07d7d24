from rheostat.agent.lease import restore_all as restore_all  # old name
