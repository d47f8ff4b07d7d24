import os
import subprocess
import sys

from tests.support.kubeconfig import kubeconfig

_ROLE = """
from rheostat.cel import parser
from rheostat.runtime import process

async def role(process, client):
    print("parsers built:", parser._parser.cache_info().currsize)

process.run(role, "ERROR")
"""


def test_the_cel_parser_is_built_before_a_namespace_can_be_charged_for_it(tmp_path):
    (tmp_path / "config").write_bytes(kubeconfig({"server": "http://127.0.0.1:1"}, {"token": "made-up"}))
    environment = os.environ | {"KUBECONFIG": str(tmp_path / "config")}
    output = subprocess.check_output([sys.executable, "-c", _ROLE], env=environment, text=True)
    assert "parsers built: 1" in output
