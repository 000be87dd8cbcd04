"""Serves AdmissionReviews over HTTPS."""

import asyncio
import gc
import os
import sys
from contextlib import closing, suppress

import structlog
from aiohttp import web

from trimtab.kube.api.client import connect
from trimtab.model.errors import TrimtabError
from trimtab.rightsizing.sources.access import Complaints
from trimtab.rightsizing.webhook.caches import Caches
from trimtab.rightsizing.webhook.certificates import Certificates
from trimtab.rightsizing.webhook.reviews import Reviewer
from trimtab.rightsizing.webhook.settings import WebhookSettings

log = structlog.get_logger()

# The API server itself takes no larger request.
MOST_BYTES = 3 * 2**20
_READ_SECONDS = 5
# Requests in flight get this long when the process stops.
_STOP_SECONDS = 1
# For API servers to learn of its first certificate. Until it listens, its pod is not ready and gets no requests.
_FIRST_TRUST_SECONDS = 1
# How long a watch's thread may keep the interpreter from a request, each time that the request needs it.
_SWITCH_SECONDS = 0.0005
_PULSE_SECONDS = 0.5


def serve(settings: WebhookSettings, lifeline: int, pulse: int) -> None:
    """Until the file descriptor `lifeline` reaches its end, as it does when the parent exits or is killed.

    For as long as it is able to answer, it keeps writing to `pulse`.
    """
    sys.setswitchinterval(_SWITCH_SECONDS)
    asyncio.run(_until_cut(settings, lifeline, pulse))


async def _until_cut(settings: WebhookSettings, lifeline: int, pulse: int) -> None:
    loop, serving = asyncio.get_running_loop(), asyncio.create_task(_serve(settings))

    def cut() -> None:
        if not os.read(lifeline, 1):
            loop.remove_reader(lifeline)
            serving.cancel()

    loop.add_reader(lifeline, cut)
    while not serving.done():
        with suppress(BrokenPipeError):
            os.write(pulse, b".")
        await asyncio.wait([serving], timeout=_PULSE_SECONDS)
    if not serving.cancelled():
        serving.result()


async def _serve(settings: WebhookSettings) -> None:
    with closing(connect(settings.kubeconfig)) as client:
        caches, certificates = Caches(client, settings.namespace, settings.name), Certificates(client, settings)
        complaints = Complaints()

        def renew() -> None:
            with complaints.outliving("The webhook's certificate may not be trusted, so pods may not be sized"):
                certificates.renew()

        await asyncio.to_thread(renew)
        await asyncio.gather(asyncio.to_thread(caches.wait), asyncio.sleep(_FIRST_TRUST_SECONDS))
        # Or a full collection would hold up requests for as long as it takes to visit all that has been loaded.
        gc.freeze()
        runner = web.AppRunner(_application(Reviewer(caches)), access_log=None, shutdown_timeout=_STOP_SECONDS)
        await runner.setup()
        try:
            await _listen(runner, settings.address, certificates)
            while True:
                for problem in filter(complaints.is_new, caches.problems()):
                    log.warning("The webhook cannot see all that it needs, so pods may not be sized", error=problem)
                await asyncio.sleep(certificates.period)
                await asyncio.to_thread(renew)
        finally:
            await runner.cleanup()


async def _listen(runner: web.AppRunner, address: tuple[str, int], certificates: Certificates) -> None:
    host, port = address
    try:
        await web.TCPSite(runner, host or None, port, ssl_context=certificates.context).start()
    except OSError as error:
        fix = "Choose another --vpa-admission-address."
        raise TrimtabError(f"cannot listen on {host}:{port}: {error.strerror}. {fix}") from None
    log.info("Serving the admission webhook", port=port)


def _application(reviewer: Reviewer) -> web.Application:
    async def review(request: web.Request) -> web.Response:
        if (request.content_length or 0) > MOST_BYTES:
            raise web.HTTPRequestEntityTooLarge(MOST_BYTES, request.content_length or 0)
        try:
            body = await asyncio.wait_for(request.read(), _READ_SECONDS)
            return web.Response(body=await reviewer.answer(body), content_type="application/json")
        except (TimeoutError, ConnectionError):
            raise web.HTTPRequestTimeout from None
        except (ValueError, RecursionError) as error:
            raise web.HTTPBadRequest(text=f"This is not an AdmissionReview: {error}"[:500]) from None

    application = web.Application(client_max_size=MOST_BYTES, handler_args={"auto_decompress": False})
    application.router.add_post("/", review)
    return application
