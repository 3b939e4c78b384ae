// client.js STOMP_PORT WEBSOCKET_URL: uses the broker as programs do with stompjs 2.3.3 and @stomp/stompjs.
const assert = require("node:assert");
const legacy = require("stompjs");
const { Client } = require("@stomp/stompjs");
const WebSocket = require("ws");

const [port, url] = process.argv.slice(2);

/** A callback, and the promise of its first argument. */
function awaited() {
  let callback;
  const promise = new Promise((resolve) => (callback = resolve));
  return [callback, promise];
}

async function main() {
  const worker = legacy.overTCP("127.0.0.1", Number(port));
  const [onConnect, connected] = awaited();
  const [onError, refusal] = awaited();
  worker.connect("", "", onConnect, onError);
  await connected;

  const asker = new Client({ webSocketFactory: () => new WebSocket(url, ["v12.stomp"]), reconnectDelay: 0 });
  await new Promise((resolve, reject) => {
    asker.onConnect = resolve;
    asker.onStompError = (frame) => reject(new Error(frame.headers.message));
    asker.activate();
  });

  // stompjs 2.3.3 escapes nothing, and acknowledges by the message id as it was on the wire.
  const [onRequest, requested] = awaited();
  const [onReply, replied] = awaited();
  worker.subscribe("/queue/rpc", onRequest, { ack: "client" });
  asker.subscribe("/temp-queue/answers", onReply);
  asker.publish({ destination: "/queue/rpc", body: "héllo", headers: { "reply-to": "/temp-queue/answers", JMSCorrelationID: "7" } });
  const request = await requested;
  assert.equal(request.headers["correlation-id"], "7");
  worker.send(request.headers["reply-to"], { path: "SHOP\\sam" }, "héllo to you");
  const reply = await replied;
  assert.deepEqual([reply.body, reply.headers.path], ["héllo to you", "SHOP\\sam"]);

  // A reply to a requester who has left fails, and the acknowledgement behind it still counts.
  await asker.deactivate();
  worker.send(request.headers["reply-to"], {}, "late");
  const [onReceipt, receipt] = awaited();
  worker.onreceipt = onReceipt;
  request.ack({ receipt: "acked" });
  assert.match((await refusal).headers.message, /does not exist/);
  assert.equal((await receipt).headers["receipt-id"], "acked");
}

main().then(
  () => process.exit(0),
  (error) => {
    console.error(error);
    process.exit(1);
  },
);
setTimeout(() => assert.fail("the broker did not answer"), 60_000);
