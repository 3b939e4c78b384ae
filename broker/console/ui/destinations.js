import {atOnce, createDestination, deleteMessages, removeDestination, sendMessage} from './actions.js';
import {get} from './api.js';
import {charts} from './chart.js';
import {consumerList} from './clients.js';
import {h, put, update} from './dom.js';
import {bytes, count, kindOf, nameOf, noneSeen, plural, rate} from './format.js';
import {messageBrowser} from './messages.js';
import {List, button, card, destinationLink, figure, heading, liveRate, numberColumn, pill, problem, tile} from './widgets.js';

/** @type {(title: string, field: 'inRate' | 'outRate') => Column<API.Destination>} */
const flow = (title, field) => ({title, kind: 'number', sort: field, cell: d => liveRate(figure(d[field], rate))});

/** @satisfies {Record<string, Column<API.Destination>>} */
export const columns = {
  name: {title: 'Name', kind: 'wide', sort: 'name', cell: d => [destinationLink(d.destination), d.paused && pill('paused', 'warn'), d.deadLetters && pill('dead letters')]},
  messages: numberColumn('Messages', 'messages'),
  inFlight: numberColumn('In flight', 'inFlight'),
  retrying: numberColumn('Retrying', 'retrying'),
  consumers: numberColumn('Consumers', 'consumers'),
  inRate: flow('In/s', 'inRate'),
  outRate: flow('Out/s', 'outRate'),
  enqueued: numberColumn('Total in', 'enqueued'),
  bytes: numberColumn('Size', 'bytes', bytes),
};

/** @type {(kind: 'queue' | 'topic', title: string, note: string) => (view: View) => Content} */
export const destinations = (kind, title, note) => view => {
  const total = h('span');
  const list = new List(view, 'destinations', {kind, sort: 'name'}, {
    columns: Object.values(columns), empty: noneSeen(view.can.seeAll, `${kind}s`), key: d => d.destination,
    loaded: page => update(total, plural(page.total ?? 0, kind)),
  });
  const mayCreate = kind === 'queue' ? view.can.createQueues : view.can.createTopics;
  return [
    heading(title, note, mayCreate && button(`New ${kind}`, () => createDestination(view, kind), 'primary')),
    card(total, list.searchBox('Filter by name'), list.node),
  ];
};

/** @param {View} view @param {API.Destination} d */
function controls(view, {destination, paused, canSend, canManage}) {
  const name = nameOf(destination), isQueue = kindOf(destination).endsWith('queue');
  const remove = () => removeDestination(view, destination, () => location.hash = isQueue ? '#/queues' : '#/topics');
  const pause = button(paused ? 'Resume' : 'Pause',
    () => atOnce(view, paused ? 'resume' : 'pause', {destination}, () => paused ? 'Deliveries resumed' : 'Deliveries paused'));
  return [
    canManage && isQueue && [pause, button('Purge', () => deleteMessages(view, {queue: destination, all: true}, `in ${name}`), 'danger')],
    canManage && button('Remove', remove, 'danger'),
    canSend && button('Send a message', () => sendMessage(view, destination), 'primary'),
  ];
}

/** @param {View} view */
export function destination(view) {
  const destination = view.parameters.get('destination') ?? '';
  const isQueue = kindOf(destination).endsWith('queue');
  view.section(isQueue ? 'queues' : 'topics');
  const top = h('header'), tiles = h('div', {class: 'tiles'});
  const messages = isQueue && messageBrowser(view, {queue: destination});
  const rest = h('div', {class: 'stack'}, tiles, charts(view, destination), messages && messages.node,
    card('Consumers', null, consumerList(view, {destination}, {empty: 'No consumers'})));
  /** @type {API.Destination} */
  let d;
  view.keep(async signal => {
    d = await get('destination', {destination}, signal);
    rest.hidden = false;
    if (messages) messages.permit(d);
    const note = `${isQueue ? 'Queue' : 'Topic'} · ${plural(d.producers, 'producer')} · ${plural(d.consumers, 'consumer')}`;
    update(top, [...heading([nameOf(destination), d.paused && pill('paused', 'warn')], note, controls(view, d)).children]);
    update(tiles,
      tile('Messages', count(d.messages), bytes(d.bytes)),
      tile('In flight', count(d.inFlight), `with consumers; ${count(d.retrying)} wait for a retry`),
      tile('In', count(d.enqueued), 'since the start'),
      tile('Out', count(d.dequeued), 'since the start'),
      tile('Dead-lettered', count(d.deadLettered), `${count(d.expired)} expired, ${count(d.dropped)} dropped`));
  }, error => {
    if (error.status === 0 && d) return; // the banner says how old it is
    rest.hidden = true;
    put(top, h('div', {}, h('h1', {}, nameOf(destination)), problem(error)));
  });
  return [top, rest];
}
