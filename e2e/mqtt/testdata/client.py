"""Drives a broker with paho-mqtt. Usage: client.py HOST:PORT WEBSOCKET_HOST:PORT"""
import queue
import sys
import unittest
import uuid

import paho.mqtt.client as mqtt

ADDRESSES = {"tcp": sys.argv.pop(1).split(":"), "websockets": sys.argv.pop(1).split(":")}
PATIENCE = 60


class Client:
    def __init__(self, name, protocol, transport, will=None, **options):
        self.messages, self.answers = queue.Queue(), queue.Queue()
        self.paho = mqtt.Client(name, protocol=protocol, transport=transport, reconnect_on_failure=False, **options)
        self.paho.on_message = lambda _, __, message: self.messages.put(message)
        self.paho.on_connect = lambda _, __, flags, code, *rest: self.answers.put((flags["session present"], code))
        self.paho.on_subscribe = lambda _, __, mid, granted: self.answers.put(granted)
        self.paho.on_disconnect = lambda *_: self.answers.put("disconnected")
        if will:
            self.paho.will_set(will, "gone", qos=1)
        host, port = ADDRESSES[transport]
        self.paho.connect(host, int(port))
        self.paho.loop_start()
        self.present, self.code = self.answer()

    def answer(self):
        return self.answers.get(timeout=PATIENCE)

    def subscribe(self, topic, qos):
        self.paho.subscribe(topic, qos)
        return self.answer()

    def publish(self, *args, **options):
        self.paho.publish(*args, **options).wait_for_publish(PATIENCE)

    def next(self):
        return self.messages.get(timeout=PATIENCE)


class Version311(unittest.TestCase):
    protocol, transport = mqtt.MQTTv311, "tcp"

    def setUp(self):
        self.name = uuid.uuid4().hex[:20]
        self.sender = self.connect(self.name + "s")

    def connect(self, name, **options):
        client = Client(name, self.protocol, self.transport, **options)
        self.addCleanup(client.paho.disconnect)
        self.assertEqual(0, client.code)
        return client

    def test_each_qos_and_body(self):
        client = self.connect(self.name)
        self.assertEqual((2,), client.subscribe(self.name + "/+", 2))
        for qos in range(3):
            for body in ["é😀".encode(), bytes(range(256)), b"", b"x" * 100_000]:
                self.sender.publish(self.name + "/v1.2", body, qos)
                message = client.next()
                self.assertEqual((self.name + "/v1.2", body, qos), (message.topic, message.payload, message.qos))

    def test_retained(self):
        self.sender.publish(self.name, "kept", 1, retain=True)
        client = self.connect(self.name)
        client.subscribe(self.name + "/#", 1)
        message = client.next()
        self.assertEqual((b"kept", True), (message.payload, message.retain))

    def test_session(self):
        client = self.connect(self.name, clean_session=False)
        client.subscribe(self.name, 2)
        client.paho.disconnect()
        self.assertEqual("disconnected", client.answer())
        self.sender.publish(self.name, "while away", 2)
        client = self.connect(self.name, clean_session=False)
        self.assertEqual(self.protocol == mqtt.MQTTv311, bool(client.present))
        self.assertEqual(b"while away", client.next().payload)

    def test_take_over_sends_the_will(self):
        self.sender.subscribe(self.name, 1)
        first = self.connect(self.name, will=self.name)
        self.connect(self.name)
        self.assertEqual("disconnected", first.answer())
        self.assertEqual(b"gone", self.sender.next().payload)


class Version31(Version311):
    protocol = mqtt.MQTTv31


class WebSocket(Version311):
    transport = "websockets"


class Version5(unittest.TestCase):
    def test_is_told_that_it_is_unsupported(self):
        client = Client("five", mqtt.MQTTv5, "tcp")
        self.assertEqual(0x84, client.code)  # paho's word for the return code 1


unittest.main()
