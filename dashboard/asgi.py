"""The dashboard as an ASGI app. The gateway is a separate app, in `gateway/`."""

from django.core.wsgi import get_wsgi_application

from dashboard.runtime.worker_pool import WorkerPool
from dashboard.web.path_prefix import strip_path_prefix

application = WorkerPool(strip_path_prefix(get_wsgi_application()))
