// Reads the broker mq-1, whose queue "a/b! c:é" has two messages and the consumer "till".
const assert = require('node:assert/strict');
const Jolokia = require('jolokia.js');

const broker = 'org.apache.activemq:type=Broker,brokerName=mq-1';
const keys = 'brokerName=mq-1,destinationName=a/b! c_é,destinationType=Queue,type=Broker';
const queue = `org.apache.activemq:${keys}`;

async function main() {
  const client = new Jolokia({url: process.argv[2], headers: {Origin: 'http://monitor.example'}});
  for (const method of ['get', 'post']) {
    /** @param {object} request */
    async function value(request) {
      const answer = await client.request(request, {method});
      assert.ok(Jolokia.isResponseSuccess(answer), JSON.stringify(answer));
      return answer.value;
    }
    assert.equal((await value({type: 'version'})).info.product, 'petrel');
    assert.equal(await value({type: 'read', mbean: queue, attribute: 'QueueSize'}), 2);
    assert.deepEqual(await value({type: 'search', mbean: `${broker},destinationType=Queue,destinationName=a/*`}), [queue]);
    assert.equal((await value({type: 'list', path: `org.apache.activemq/${Jolokia.escapePost(keys)}`})).attr.QueueSize.type, 'long');
    const {Name, Subscriptions: [{objectName}]} = await value({type: 'read', mbean: queue});
    assert.equal(Name, 'a/b! c:é');
    assert.equal(await value({type: 'read', mbean: objectName, attribute: 'ClientId'}), 'till');

    for (const change of [{type: 'exec', mbean: queue, operation: 'purge'}, {type: 'write', mbean: broker, attribute: 'MemoryLimit', value: 1}]) {
      const answer = await client.request(change, {method});
      assert.ok(Jolokia.isResponseError(answer));
      assert.equal(answer.status, 403);
    }
  }
  const bulk = await client.request([
    {type: 'read', mbean: 'java.lang:type=Memory'},
    {type: 'read', mbean: `${broker},destinationType=*,destinationName=a/*`, attribute: ['QueueSize', 'ConsumerCount']},
    {type: 'read', mbean: `${broker},service=Health`, attribute: 'CurrentStatus'},
  ]);
  assert.deepEqual(bulk.map(answer => answer.value ?? answer.status), [404, {[queue]: {QueueSize: 2, ConsumerCount: 1}}, 'Good']);
}

main();
