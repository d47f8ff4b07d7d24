from rheostat.authoring.explain import lines as lines  # old name
