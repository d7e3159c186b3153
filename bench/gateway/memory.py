"""The gateway's memory usage under many concurrent runs and large transfers."""

import asyncio
import socket

import aiohttp
from aiohttp import web

MEGABYTE = 10**6
CONCURRENT_RUN_COUNT = 1200
TRANSFER_MEGABYTES = 500


class MemoryBenchmarkUpstream:
    def __init__(self):
        self.listener = socket.create_server(("127.0.0.1", 0), backlog=CONCURRENT_RUN_COUNT)
        self.url = f"http://127.0.0.1:{self.listener.getsockname()[1]}"
        self._all_arrived = asyncio.Barrier(CONCURRENT_RUN_COUNT)

    async def start(self):
        app = web.Application()
        app.router.add_post("/v1/api/run", self._handle_run)
        app.router.add_post("/v1/upload", self._handle_upload)
        app.router.add_get("/v1/download", self._handle_download)
        runner = web.AppRunner(app)
        await runner.setup()
        await web.SockSite(runner, self.listener, backlog=CONCURRENT_RUN_COUNT).start()
        return runner

    async def _handle_run(self, request):
        await self._all_arrived.wait()
        await asyncio.sleep(1)
        return web.json_response({"status": "completed"})

    async def _handle_upload(self, request):
        return web.Response(text=str(await _count_bytes(request.content)))

    async def _handle_download(self, request):
        return web.Response(body=_generate_chunks())


async def measure_memory(upstream, gateway, secret):
    """Return the baseline and peak RSS in megabytes for each load."""
    runner = await upstream.start()
    async with aiohttp.ClientSession(
        gateway.url,
        headers={"Authorization": f"Bearer {secret}"},
        connector=aiohttp.TCPConnector(limit=0),
        raise_for_status=True,
    ) as client:

        async def upload_body():
            response = await client.post("/v1/upload", data=_generate_chunks())
            assert int(await response.text()) == TRANSFER_MEGABYTES * MEGABYTE

        async def download_body():
            response = await client.get("/v1/download")
            assert await _count_bytes(response.content) == TRANSFER_MEGABYTES * MEGABYTE

        async def start_concurrent_runs():
            runs = [
                client.post("/v1/api/run?wait=true", json={}) for _ in range(CONCURRENT_RUN_COUNT)
            ]
            await asyncio.gather(*runs)

        loads = {
            "500 MB upload": upload_body,
            "500 MB download": download_body,
            "1,200 concurrent runs": start_concurrent_runs,
        }
        peaks = {
            name: await _measure_peak_rss(gateway.process, load) for name, load in loads.items()
        }
    await runner.cleanup()
    return peaks


async def _measure_peak_rss(process, run_load):
    samples = [process.memory_info().rss]
    task = asyncio.create_task(run_load())
    while not task.done():
        await asyncio.wait([task], timeout=0.02)
        samples.append(process.memory_info().rss)
    task.result()
    return samples[0] / MEGABYTE, max(samples) / MEGABYTE


async def _generate_chunks():
    for _ in range(TRANSFER_MEGABYTES):
        yield bytes(MEGABYTE)


async def _count_bytes(stream):
    return sum([len(chunk) async for chunk in stream.iter_any()])
