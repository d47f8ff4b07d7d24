"""The least that a dispatching webhook can do: give every pod one fixed scheduler and token."""

import contextlib
import multiprocessing
import ssl

import uvloop
from aiohttp import web

from rheostat.dispatch.pods import DispatchToken, token_patch
from rheostat.operator import admission
from rheostat.sandbox.components import HOST
from rheostat.sandbox.roles import register_webhooks

SCHEDULER = "fixed"


@contextlib.contextmanager
def empty_webhook(sandbox):
    port, serving = sandbox.reservations.port(), sandbox.workspace.serving
    process = multiprocessing.get_context("spawn").Process(target=_serve, args=(port, serving), daemon=True)
    process.start()
    try:
        register_webhooks(sandbox.client, f"https://{HOST}:{port}", serving.bundle)
        yield
    finally:
        process.kill()


def _serve(port, serving):
    response = admission.patched(token_patch({"metadata": {}}, DispatchToken("0" * 16, SCHEDULER)))
    app, tls = web.Application(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)

    async def answer(_):
        return response

    app.router.add_post("/dispatch", admission.webhook(answer))
    tls.load_cert_chain(serving.certificate, serving.key)
    loop = uvloop.new_event_loop()
    web.run_app(app, host=HOST, port=port, ssl_context=tls, access_log=None, print=None, loop=loop)
