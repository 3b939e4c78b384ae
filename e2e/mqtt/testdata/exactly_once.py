"""Sends numbers at QoS 2 between two persistent sessions, and asks now and then
for the broker to be killed. A line of input says that it is back.
Usage: exactly_once.py HOST:PORT KILLS"""
import queue
import sys
import threading

import paho.mqtt.client as mqtt

HOST, PORT = sys.argv[1].split(":")
PER_KILL = 300
KILLS = int(sys.argv[2])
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
for turn in range(KILLS + 1):
    numbers = range(turn * PER_KILL, (turn + 1) * PER_KILL)
    for number in numbers:
        publisher.publish("numbers", str(number), 2)
    for wanted in numbers:
        got = received.get(timeout=PATIENCE)
        assert got == wanted, f"wanted {wanted}, got {got}"
        # The rest are still under way, at every step of both handshakes.
        if wanted == numbers[turn % 100] and turn < KILLS:
            input("kill\n")
            # paho 1.6 must reconnect at its first try. A second makes it forget
            # its PUBRECs and publish those messages again, which MQTT forbids.
            for client in publisher, subscriber:
                client.loop_stop()
                client.reconnect()
                client.loop_start()
