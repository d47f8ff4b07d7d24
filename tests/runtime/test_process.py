import json
import os
import subprocess
import sys

_ROLE = """
from rheostat.cel import parser
from rheostat.runtime import process

async def role(process, client):
    print("parsers built:", parser._parser.cache_info().currsize)

process.run(role, "ERROR")
"""


def test_the_cel_parser_is_built_before_a_namespace_can_be_charged_for_it(tmp_path):
    config = {
        "current-context": "unused",
        "contexts": [{"name": "unused", "context": {"cluster": "unused", "user": "unused"}}],
        "clusters": [{"name": "unused", "cluster": {"server": "http://127.0.0.1:1"}}],
        "users": [{"name": "unused", "user": {"token": "made-up"}}],
    }
    (tmp_path / "config").write_text(json.dumps(config))
    environment = os.environ | {"KUBECONFIG": str(tmp_path / "config")}
    output = subprocess.check_output([sys.executable, "-c", _ROLE], env=environment, text=True)
    assert "parsers built: 1" in output
