"""A running Flower, and requests to it."""

import json
from base64 import b64encode
from http.client import HTTPConnection
from types import SimpleNamespace
from urllib.parse import urlencode
from uuid import uuid4

from prometheus_client.parser import text_string_to_metric_families

from harness.processes import free_port, is_listening, wait_for


def basic(password):
    return {"Authorization": "Basic " + b64encode(f"ann:{password}".encode()).decode()}


class Site:
    """`is_open` lets the API answer without a login. `is_stock` runs Flower without our tab."""

    def __init__(self, project, *options, is_open=True, is_stock=False, env=None, port=None):
        self.port = port or free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.process = project.celery(
            *(["flower"] if is_stock else ["throttle", "flower"]),
            *("--address=127.0.0.1", f"--port={self.port}", *options),
            env={"FLOWER_UNAUTHENTICATED_API": str(is_open), **(env or {})},
        )
        self.process.wait_until(lambda: is_listening(self.port), "Flower listened")

    def request(self, method, path, body=None, headers=None):
        connection = HTTPConnection("127.0.0.1", self.port, timeout=60)
        try:
            connection.request(method, path, body, headers or {})
            response = connection.getresponse()
            text = response.read().decode()
        finally:
            connection.close()
        return SimpleNamespace(
            status=response.status,
            headers=response.headers,
            text=text,
            json=lambda: json.loads(text),
        )

    def get(self, path, headers=None, **query):
        return self.request("GET", f"{path}?{urlencode(query)}" if query else path, None, headers)

    def post(self, path, headers=None, **fields):
        return self.request("POST", path, json.dumps(fields), headers)

    def samples(self):
        families = text_string_to_metric_families(self.get("/metrics").text)
        return [sample for family in families for sample in family.samples]

    def metric(self, name, **labels):
        """Return the sum of the series that have these labels, or None if there is none."""
        values = [
            sample.value
            for sample in self.samples()
            if sample.name == name and labels.items() <= sample.labels.items()
        ]
        return sum(values) if values else None

    def wait_hearing(self, app, headers=None):
        """Wait until Flower receives events: those sent before are lost to it."""
        probe = uuid4().hex

        def hears():
            with app.events.default_dispatcher(hostname="probe") as events:
                events.send("task-sent", uuid=probe, name="probe")
            return self.get(f"/api/task/info/{probe}", headers).status == 200

        wait_for(hears, "Flower to receive events")
