"""A reader's folder with the recipes pasted into it, and processes that run there."""

import gc
import json
import os
import sys
import textwrap
from pathlib import Path
from uuid import uuid4

from celery import Celery

from harness.processes import Process, wait_for
from tests.docs.pages import RECIPES, paste
from throttle import Throttler

GUARD = Path(__file__).parent / "guard"
SHOPS = ["busy", "quiet", "thrifty", "stopped", "other", "big", "shared"]
APP = """\
from celery import Celery, signals

app = Celery("proj", include={modules!r})
app.conf.update({settings!r})
signals.worker_ready.connect(lambda sender, **_: open(sender.hostname, "w").close(), weak=False)
"""


class Reader:
    """The recipes' code runs only in child processes, which can reach only these servers."""

    def __init__(self, folder, redis, provider, second_host):
        self.folder, self.processes = folder, []
        self.prefix = f"docs{uuid4().hex[:8]}"
        settings = {
            "broker_url": redis.url,
            "result_backend": redis.url,
            "broker_transport_options": {"global_keyprefix": f"{self.prefix}:"},
            "broker_connection_retry_on_startup": True,
        }
        for page in RECIPES:
            paste(page, folder)
        modules = sorted(path.stem for path in folder.glob("*_tasks.py"))
        (folder / "proj.py").write_text(APP.format(modules=modules, settings=settings))
        self.app = Celery(set_as_current=False)
        self.app.conf.update(settings)
        self.throttler = Throttler(self.app)
        self.env = {
            "PYTHONPATH": os.pathsep.join([str(GUARD), str(folder)]),
            "ALLOWED_PORTS": f"{redis.port} {provider.server_port} {second_host.server_port}",
            "no_proxy": "*",
            "C_FORCE_ROOT": "1",
            "CELERY_BROKER_URL": redis.url,
            "BROKER_URL": redis.url,
            "THROTTLE_URL": redis.url,
            "TEST_REDIS_URL": redis.url,
            "SHOPIFY_URL": provider.url + "/{shop}",
            "SHOPIFY_TOKENS": json.dumps({shop: f"token-{shop}" for shop in SHOPS}),
            "LLM_URL": provider.url,
            "LLM_KEY": "llm-key",
            "LLM_MODEL": "small",
            "NOTICES_URL": f"{provider.url}/notices",
            "CRM_URL": provider.url,
            "GEOCODER_URL": provider.url,
            "TRANSLATE_URL": provider.url + "/{region}",
            "INDEX_URL": provider.url,
            "LEDGER_URL": provider.url,
            "TELEGRAM_URL": provider.url,
            "TELEGRAM_TOKEN": "bot-secret",
            "AWS_ENDPOINT_URL_SESV2": provider.url,
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_DEFAULT_REGION": "eu-west-1",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def start(self, *arguments, **env):
        log = self.folder / f"process{len(self.processes)}.log"
        process = Process([sys.executable, *arguments], log, {**self.env, **env}, self.folder)
        self.processes.append(process)
        return process

    def python(self, *arguments, **env):
        """Run Python to a successful end, and return its output."""
        process = self.start(*arguments, **env)
        assert process.popen.wait(120) == 0, process.output
        return process.output

    def run(self, source, **env):
        return self.python("-c", textwrap.dedent(source), **env)

    def start_worker(self, app, name, *options):
        quiet = ["--without-mingle", "--without-gossip", "--without-heartbeat"]
        return self.start("-m", "celery", "-A", app, "worker", "-n", name, *quiet, *options)

    def send(self, task, *args, **kwargs):
        return self.app.send_task(task, args, kwargs)

    def wait_blocked(self, result, rule, reason="limit"):
        """Wait until this rule is what holds the job, and return the explanation."""

        def blocked():
            why = self.throttler.explain(result.id)
            return why if why and (why.rule, why.reason) == (rule, reason) else None

        return wait_for(blocked, f"a job held by {rule} ({reason})")

    def close(self):
        for process in self.processes:
            process.kill()
            print(f"--- {process.log.name}\n{process.output[-4000:]}")
        gc.collect()  # An AsyncResult unsubscribes when it is collected, so Redis must still run.
        self.app.close()


def finish(results):
    return [result.get(timeout=60) for result in results]
