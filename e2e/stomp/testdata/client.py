"""Drives a broker with stomp.py in each protocol version. Usage: client.py HOST:PORT"""
import queue
import sys
import time
import unittest
import uuid

import stomp

HOST, PORT = sys.argv.pop(1).split(":")
PATIENCE = 60


class Client(stomp.ConnectionListener):
    def __init__(self, kind, headers=None, **options):
        self.messages, self.receipts = queue.Queue(), queue.Queue()
        self.conn = kind([(HOST, int(PORT))], auto_decode=False, **options)
        self.conn.set_listener("", self)
        self.conn.connect(wait=True, headers=headers)

    def on_message(self, frame):
        self.messages.put(frame)

    def on_receipt(self, frame):
        self.receipts.put(None)

    def on_error(self, frame):
        self.receipts.put(frame.headers["message"])

    def do(self, method, *args, **headers):
        """Makes a request, and returns the broker's refusal or None."""
        getattr(self.conn, method)(*args, receipt="r", **headers)
        return self.receipts.get(timeout=PATIENCE)

    def next(self):
        return self.messages.get(timeout=PATIENCE)


class Common:
    def setUp(self):
        self.name = uuid.uuid4().hex
        self.queue = "/queue/" + self.name
        self.client = self.connect()

    def connect(self, **options):
        client = Client(self.kind, **options)
        self.addCleanup(client.conn.transport.disconnect_socket)
        return client

    def ok(self, method, *args, client=None, **headers):
        self.assertIsNone((client or self.client).do(method, *args, **headers))

    def test_bodies_and_headers(self):
        self.ok("subscribe", self.queue, id="s")
        for body in ["é😀".encode(), bytes(range(256)), b"", b"x" * (1 << 20)]:
            self.ok("send", self.queue, body, persistent="true", colour="deep:red")
            frame = self.client.next()
            self.assertEqual(body, frame.body)
            self.assertEqual("deep:red", frame.headers["colour"])

    def test_unacknowledged_messages_come_again(self):
        for body in "abc":
            self.ok("send", self.queue, body)
        self.ok("subscribe", self.queue, id="s", ack="client")
        frames = [self.client.next() for _ in "abc"]
        self.ok("ack", *self.reference(frames[1]))
        self.ok("unsubscribe", id="s")
        self.ok("subscribe", self.queue, id="s")
        frame = self.client.next()
        self.assertEqual((b"c", "true"), (frame.body, frame.headers["redelivered"]))

    def test_transactions(self):
        self.ok("subscribe", self.queue, id="s")
        for end in ["abort", "commit"]:
            self.ok("begin", end)
            self.ok("send", self.queue, end, transaction=end)
            self.ok(end, end)
        self.assertEqual(b"commit", self.client.next().body)

    def test_selector(self):
        self.ok("subscribe", self.queue, id="s", selector="n > 9")
        for n in ["9", "10"]:
            self.ok("send", self.queue, n, n=n)
        self.assertEqual(b"10", self.client.next().body)

    def test_request_and_reply(self):
        server = self.connect()
        self.ok("subscribe", self.queue, id="s", client=server)
        self.ok("subscribe", "/temp-queue/answers", id="s")
        self.ok("send", self.queue, "?", **{"reply-to": "/temp-queue/answers"})
        self.ok("send", server.next().headers["reply-to"], "!", client=server)
        self.assertEqual("/temp-queue/answers", self.client.next().headers["destination"])

    def test_durable_subscription(self):
        topic, durable = "/topic/" + self.name, {"activemq.subscriptionName": "d"}
        away = self.connect(headers={"client-id": self.name})
        self.ok("subscribe", topic, id="s", client=away, **durable)
        self.ok("unsubscribe", id="s", client=away)
        self.ok("send", topic, "kept", persistent="true")
        self.ok("subscribe", topic, id="s", client=away, **durable)
        self.assertEqual(b"kept", away.next().body)

    def test_refusal(self):
        self.assertIsNotNone(self.client.do("subscribe", self.queue, id="s", selector="("))


class Since11(Common):
    def test_nack(self):
        self.ok("subscribe", "/queue/ActiveMQ.DLQ", id="dead", selector=f"name = '{self.name}'")
        self.ok("subscribe", self.queue, id="s", ack="client-individual")
        self.ok("send", self.queue, "bad", persistent="true", name=self.name)
        self.ok("nack", *self.reference(self.client.next()))
        self.assertEqual(self.queue, self.client.next().headers["original-destination"])

    def test_browsing(self):
        self.ok("send", self.queue, "a")
        self.ok("subscribe", self.queue, id="s", browser="true")
        self.assertEqual(b"a", self.client.next().body)
        self.assertEqual("end", self.client.next().headers["browser"])


class Version10(Common, unittest.TestCase):
    kind = stomp.Connection10

    def reference(self, frame):
        return [frame.headers["message-id"]]


class Version11(Since11, unittest.TestCase):
    kind = stomp.Connection11

    def reference(self, frame):
        return [frame.headers["message-id"], frame.headers["subscription"]]


class Version12(Since11, unittest.TestCase):
    kind = stomp.Connection12

    def reference(self, frame):
        return [frame.headers["ack"]]

    def test_heart_beats_keep_an_idle_connection(self):
        idle = self.connect(heartbeats=(1500, 1500))
        time.sleep(4)  # Both sides give up sooner than this if nothing is heard.
        self.ok("send", self.queue, "still here", client=idle)


unittest.main()
