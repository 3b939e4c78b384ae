import {charts} from './chart.js';
import {consumerList, subscriptionKey, subscriptionLink} from './clients.js';
import {columns} from './destinations.js';
import {h, update} from './dom.js';
import {bytes, count, noneSeen, plural, rate, span} from './format.js';
import {links} from './links.js';
import {List, bar, card, destinationLink, figure, heading, liveRate, muted, numberColumn, pill, table, tile} from './widgets.js';

/** @param {number} n */
const perSecond = n => liveRate(rate(n), h('span', {class: 'unit'}, '/s'));
/** @param {string} role */
const rolePill = role => pill(role, role === 'master' ? 'good' : '');

/** @param {string} label @param {API.Usage} usage */
function meter(label, {used, limit}) {
  const fraction = limit > 0 ? used / limit : 0;
  return h('div', {},
    h('p', {}, label, h('span', {}, bytes(used), limit > 0 && limit < 2 ** 62 && muted(` of ${bytes(limit)}`))),
    bar(fraction, fraction > .9 ? 'bad' : fraction > .7 ? 'warn' : ''));
}

/** @param {View} view */
function limits(view) {
  const meters = h('div', {class: 'meters'});
  view.onBroker(({stats}) => update(meters, stats && [
    meter('Memory', stats.memory), meter('Store', stats.store), meter('Temporary files', stats.temp), meter('Schedule', stats.schedule),
  ]));
  return card('Limits', null, meters);
}

/** @param {View} view */
function members(view) {
  const rows = h('div'), node = card('Members', null, rows);
  node.hidden = true;
  view.onBroker(({store}) => {
    node.hidden = !store.members;
    update(rows, table([
      {title: 'Id', kind: 'wide', cell: m => m.id},
      {title: 'Address', cell: m => h('span', {class: 'mono'}, m.address)},
      {title: 'Role', cell: m => rolePill(m.role)},
      {title: 'State', cell: m => m.reachable ? pill('reachable', 'good') : pill('unreachable', 'bad')},
      {title: 'Lag (batches)', kind: 'number', cell: m => figure(m.lag)},
    ], store.members ?? [], {}));
  });
  return node;
}

/** @param {View} view */
function ports(view) {
  const rows = h('div');
  view.onBroker(({connectors}) => update(rows, table([
    {title: 'Name', cell: c => c.name},
    {title: 'Address', kind: 'wide', cell: c => h('span', {class: 'mono'}, c.uri)},
  ], connectors ?? [], {empty: 'No ports'})));
  return card('Ports', null, rows);
}

/** @param {View} view */
function brokerHeading(view) {
  const top = h('header');
  view.onBroker(({name, store, stats, trouble}) => {
    const state = stats ? `up ${span(Math.max(Date.now() - Date.parse(stats.started), 1000))}` : store.waiting || 'not serving yet';
    update(top, [...heading([name, rolePill(store.role), stats?.diskFull && pill('the disk is full', 'bad'), trouble && pill(trouble, 'bad')],
      `${store.kind} store · ${state}`).children]);
  });
  return top;
}

/** @param {View} view */
export const standby = view => [brokerHeading(view), members(view),
  h('p', {class: 'card empty'}, 'This broker is not serving clients. Its pages appear when it does.')];

/** @param {View} view */
export function overview(view) {
  const tiles = h('div', {class: 'tiles'});
  view.onBroker(({stats, messages, inRate, outRate}) => stats && update(tiles,
    tile('Incoming', perSecond(inRate), `${count(stats.totals.enqueued)} in all`),
    tile('Outgoing', perSecond(outRate), `${count(stats.totals.dequeued)} in all`),
    tile('Messages held', count(messages), `and ${count(stats.scheduled)} scheduled`),
    tile('Dead-lettered', count(stats.totals.deadLettered), `${count(stats.totals.expired)} expired, ${plural(stats.totals.subscriptionResets, 'subscription')} reset`),
    tile('Connections', count(stats.connections), stats.parked ? `${plural(stats.parked, 'send')} waiting for room` : 'no send is blocked')));
  const deepest = new List(view, 'destinations', {kind: 'queue', sort: 'messages'}, {
    limit: 6, paged: false, empty: noneSeen(view.can.seeAll, 'queues'), key: d => d.destination,
    columns: [columns.name, columns.messages, columns.consumers, columns.inRate, columns.outRate],
  });
  /** @param {string} page */
  const all = page => h('a', {class: 'muted', href: `#/${page}`}, 'See all');
  return [
    brokerHeading(view), tiles, charts(view), members(view), links(view),
    h('div', {class: 'columns'},
      card('Deepest queues', all('queues'), deepest.node),
      card('Slow consumers', all('connections'),
        consumerList(view, {slow: true}, {brief: true, limit: 6, paged: false, empty: 'Every consumer is keeping up', emptyOfOwn: 'None of your own consumers is slow'}))),
    h('div', {class: 'columns'}, limits(view), ports(view)),
  ];
}

/** @param {View} view */
export function storage(view) {
  const tiles = h('div', {class: 'tiles'}), where = h('span');
  view.onBroker(({stats, store}) => {
    update(where, `${store.kind} store`, store.location && ` in ${store.location}`);
    update(tiles, stats && [
      tile('On disk', stats.disk ? bytes(stats.disk) : '–', stats.diskFull ? 'the disk is full' : 'all of the store’s files'),
      tile('Live', bytes(stats.store.used), 'still needed'),
      tile('Spare', stats.disk ? bytes(Math.max(stats.disk - stats.store.used, 0)) : '–', 'indexes, and space to reuse'),
      tile('Scheduled', bytes(stats.schedule.used), plural(stats.scheduled, 'job')),
      tile('Prepared', count(stats.prepared), 'XA transactions in doubt'),
    ]);
  });
  /** @type {Column<API.Backlog>[]} */
  const sizes = [numberColumn('Messages', 'messages'), numberColumn('Size', 'bytes', bytes), {cell: (item, [largest]) => bar(item.bytes / largest.bytes, 'depth')}];
  const queues = new List(view, 'destinations', {kind: 'queue', sort: 'bytes'}, {
    limit: 12, paged: false, empty: noneSeen(view.can.seeAll, 'queues'), key: d => d.destination,
    columns: [{title: 'Name', kind: 'wide', cell: d => destinationLink(d.destination)}, ...sizes],
  });
  const subscriptions = new List(view, 'subscriptions', {}, {
    limit: 12, paged: false, empty: noneSeen(view.can.seeAll, 'durable subscriptions'), key: subscriptionKey,
    columns: [{title: 'Name', kind: 'wide', cell: s => [subscriptionLink(s), !s.active && pill('offline')]}, ...sizes],
  });
  return [
    heading('Storage', where), tiles,
    h('div', {class: 'columns'}, card('Largest queues', null, queues.node), card('Largest subscriptions', null, subscriptions.node)),
    limits(view),
  ];
}
