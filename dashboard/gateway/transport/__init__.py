"""HTTP I/O. The only gateway package that may import uvicorn, httptools and aiohttp."""
