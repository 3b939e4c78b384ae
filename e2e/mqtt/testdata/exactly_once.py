"""Sends numbers at QoS 2 between two persistent sessions, and asks now and then
for the broker to be killed. A line of input says that it is back.
Usage: exactly_once.py HOST:PORT KILLS"""
import queue
import sys
import threading

import paho.mqtt.client as mqtt

HOST, PORT = sys.argv[1].split(":")
PER_KILL = 300
TOTAL = PER_KILL * (int(sys.argv[2]) + 1)
PATIENCE = 120


def connect(name):
    client = mqtt.Client(name, clean_session=False, reconnect_on_failure=False)
    client.connect(HOST, int(PORT))
    client.loop_start()
    return client


received, subscribed = queue.Queue(), threading.Event()
subscriber = connect("subscriber")
subscriber.on_message = lambda _, __, message: received.put(int(message.payload))
subscriber.on_subscribe = lambda *_: subscribed.set()
subscriber.subscribe("numbers", 2)
assert subscribed.wait(PATIENCE)

publisher = connect("publisher")
sent = 0
for wanted in range(TOTAL):
    # Enough is in flight that a kill finds every step of both handshakes under way.
    while sent < min(wanted + 100, TOTAL):
        publisher.publish("numbers", str(sent), 2)
        sent += 1
    got = received.get(timeout=PATIENCE)
    assert got == wanted, f"wanted {wanted}, got {got}"
    if wanted % PER_KILL == PER_KILL - 1 and wanted < TOTAL - 1:
        # paho 1.6 must reconnect at its first try. A second makes it forget its
        # PUBRECs and publish those messages again, which MQTT forbids.
        input("kill\n")
        for client in publisher, subscriber:
            client.loop_stop()
            client.reconnect()
            client.loop_start()
