"""Listens to a project's events, as Flower does."""

import threading

from harness.processes import wait_for


class Events:
    def __init__(self, app):
        self.seen = []
        self._connection = app.connection_for_read()
        self._receiver = app.events.Receiver(self._connection, handlers={"*": self.seen.append})
        self._thread = threading.Thread(target=self._receiver.capture, daemon=True)
        self._thread.start()

        def hears():
            # On Redis, kombu calls `on_consume_ready` before it has subscribed.
            with app.events.default_dispatcher(hostname="probe") as events:
                events.send("probe-sent")
            return self.seen

        wait_for(hears, "the event receiver")

    def close(self):
        self._receiver.should_stop = True
        self._thread.join()
        self._connection.release()
