from rheostat.node.policy import enabled_types as enabled_types  # old name
