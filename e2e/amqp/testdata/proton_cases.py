"""Qpid Proton against an AMQP 1.0 broker: proton_cases.py URL CASE."""

import sys
import time
import uuid

from proton import (Delivery, Endpoint, Message, Timeout, byte, char, decimal64,
                    int32, symbol, timestamp, ulong)
from proton.handlers import MessagingHandler, TransactionHandler
from proton.reactor import (AtMostOnce, Container, Copy, DurableSubscription,
                            Selector)
from proton.utils import (BlockingConnection, LinkDetached, SendException,
                          SyncRequestResponse)

URL = sys.argv[1]
PATIENCE = 60


def connect(container_id=None, **options):
    container = Container()
    if container_id:
        container.container_id = container_id
    return BlockingConnection(URL, timeout=PATIENCE, container=container, **options)


def equal(got, want):
    assert got == want and type(got) is type(want), f"got {got!r:.200}, want {want!r:.200}"


def fill(conn, address, *bodies):
    sender = conn.create_sender(address)
    for body in bodies:
        sender.send(body if isinstance(body, Message) else Message(body=body, durable=True))
    sender.close()


def drain(conn, address, **options):
    """Takes all that is there now, by asking the broker to drain."""
    receiver = conn.create_receiver(address, credit=0, **options)
    receiver.link.drain(1000)
    conn.wait(lambda: not receiver.link.draining() and not receiver.link.queued)
    messages = []
    while receiver.fetcher.has_message:
        messages.append(receiver.fetcher.pop())
        receiver.accept()
    receiver.close()
    return messages


def bodies(messages):
    return [m.body for m in messages]


def every_type_arrives_unchanged(conn):
    values = [
        "żółw 🐦", "", b"\x00\xff", None, ulong(2**64 - 1), char("🐦"), decimal64(5), uuid.uuid4(),
        [1, "two", [3.0]], {symbol("k"): timestamp(5), int32(1): byte(-1)},
    ]
    sent = [Message(
        body=value, id=uuid.uuid4(), correlation_id=ulong(7), subject="s", reply_to="answers", priority=7,
        content_type="a/b", group_id="g", group_sequence=2, durable=True,
        properties={"when": timestamp(9), "n": ulong(3)}, annotations={symbol("x-opt-mine"): [1, 2]},
    ) for value in values]
    fill(conn, "types", *sent)
    received = drain(conn, "types")
    equal(len(received), len(sent))
    for got, want in zip(received, sent):
        equal(got.body, want.body)
        equal(got.annotations[symbol("x-opt-mine")], [1, 2])
        for field in "id correlation_id subject reply_to priority content_type group_id group_sequence durable properties".split():
            equal(getattr(got, field), getattr(want, field))


def large_message_in_small_frames(_):
    conn = connect(max_frame_size=4096)
    body = bytes(range(256)) * 8192
    fill(conn, "large", body)
    equal(bodies(drain(conn, "large")), [body])
    conn.close()


def more_messages_than_one_grant_of_credit(conn):
    sender = conn.create_sender("many", options=AtMostOnce())
    for i in range(2500):
        sender.send(Message(body=i))
    receiver = conn.create_receiver("many", credit=100, options=AtMostOnce())
    equal([receiver.receive().body for _ in range(2500)], list(range(2500)))


def outcomes(conn):
    fill(conn, "outcomes", "m")
    receiver = conn.create_receiver("outcomes", credit=10)
    equal(receiver.receive().delivery_count, 0)
    receiver.release(delivered=False)
    equal(receiver.receive().delivery_count, 0)
    receiver.fetcher.unsettled[0].local.failed = True
    receiver.settle(Delivery.MODIFIED)
    equal(receiver.receive().delivery_count, 1)
    receiver.reject()
    receiver.close()
    equal(drain(conn, "outcomes"), [])
    equal(bodies(drain(conn, "ActiveMQ.DLQ")), ["m"])


def selector_and_browser(conn):
    fill(conn, "colours", *[Message(body=c, properties={"colour": c}) for c in ("red", "green", "blue")])
    equal(bodies(drain(conn, "colours", options=Copy())), ["red", "green", "blue"])
    equal(bodies(drain(conn, "colours", options=Selector("colour = 'green'"))), ["green"])
    equal(bodies(drain(conn, "colours")), ["red", "blue"])
    try:
        conn.create_receiver("colours", options=Selector("colour ="))
    except LinkDetached as refusal:
        equal(str(refusal.condition), "amqp:invalid-field")
    else:
        raise AssertionError("a bad selector was accepted")


def durable_subscription(conn):
    def subscribe(subscriber):
        return subscriber.create_receiver("topic://news", name="sub", credit=10, options=DurableSubscription())

    subscriber = connect("reader")
    link = subscribe(subscriber).link
    link.detach()
    subscriber.close()
    fill(conn, "topic://news", "while away")

    subscriber = connect("reader")
    receiver = subscribe(subscriber)
    equal(receiver.receive().body, "while away")
    receiver.accept()
    receiver.close()
    fill(conn, "topic://news", "after unsubscribing")
    equal(drain(subscriber, "topic://news", name="sub", options=DurableSubscription()), [])
    subscriber.close()


def anonymous_relay(conn):
    assert symbol("ANONYMOUS-RELAY") in conn.conn.remote_offered_capabilities
    relay = conn.create_sender(None)
    relay.send(Message(address="relayed", body="m"))
    equal(bodies(drain(conn, "relayed")), ["m"])
    try:
        relay.send(Message(body="no address"))
    except SendException as refusal:
        equal(refusal.state, Delivery.REJECTED)
    else:
        raise AssertionError("a message with no address was accepted")


def delayed_delivery(conn):
    due = time.time() + 1
    fill(conn, "delayed", Message(body="late", annotations={symbol("x-opt-delivery-time"): int(due * 1000)}), "at once")
    receiver = conn.create_receiver("delayed", credit=2)
    equal({receiver.receive().body, receiver.receive().body}, {"at once", "late"})
    assert time.time() >= due - 0.01, "it came early"


def heart_beats(_):
    conn = connect(heartbeat=2)
    try:
        conn.wait(lambda: False, timeout=5)
    except Timeout:
        pass
    assert conn.conn.state & Endpoint.REMOTE_ACTIVE
    fill(conn, "alive", "m")
    conn.close()


class Mover(MessagingHandler, TransactionHandler):
    """Moves one message in a transaction that it aborts, and again in one that it commits."""

    def __init__(self):
        super().__init__(prefetch=0, auto_accept=False)
        self.ends = []

    def on_start(self, event):
        self.container = event.container
        self.conn = self.container.connect(URL, reconnect=False)
        self.receiver = self.container.create_receiver(self.conn, "from")
        self.sender = self.container.create_sender(self.conn, "to")
        self.container.declare_transaction(self.conn, handler=self)

    def on_transaction_declared(self, event):
        self.transaction = event.transaction
        self.receiver.flow(1)

    def on_message(self, event):
        self.transaction.accept(event.delivery)
        self.transaction.send(self.sender, Message(body=f"{event.message.body} {len(self.ends)}", durable=True))
        self.transaction.commit() if self.ends else self.transaction.abort()

    def on_transaction_aborted(self, event):
        self.ends.append("aborted")
        self.container.declare_transaction(self.conn, handler=self)

    def on_transaction_committed(self, event):
        self.ends.append("committed")
        self.conn.close()


def transactions(conn):
    fill(conn, "from", "attempt")
    mover = Mover()
    Container(mover).run()
    equal(mover.ends, ["aborted", "committed"])
    equal(bodies(drain(conn, "to")), ["attempt 1"])
    equal(drain(conn, "from"), [])


def request_to_an_openwire_service(conn):
    """The test answers on queue "upper", and the reply comes to a dynamic node."""
    equal(SyncRequestResponse(conn, "upper").call(Message(body="żółw 🐦")).body, "ŻÓŁW 🐦")


def send_durable(conn):
    fill(conn, "kept", Message(body={"n": ulong(1)}, durable=True, id=ulong(5)))


def receive_durable(conn):
    [message] = drain(conn, "kept")
    equal(message.body["n"], ulong(1))
    equal(int(message.id), 5)


connection = connect()
globals()[sys.argv[2]](connection)
connection.close()
