"""The node agent measures cgroups, runs the plugins and applies their decisions.

`main.py` connects the parts, and `loop.py` runs them once on each tick. The decisions themselves are made in
`rheostat.node`, which does no I/O.
"""
