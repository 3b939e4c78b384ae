import {atOnce, confirmed, createDestination, deleteMessages, sendMessage} from './actions.js';
import {get} from './api.js';
import {charts} from './chart.js';
import {consumerList} from './clients.js';
import {h, update} from './dom.js';
import {bytes, count, kindOf, nameOf, plural, rate} from './format.js';
import {messageBrowser} from './messages.js';
import {List, button, card, destinationLink, figure, heading, pill, tile} from './widgets.js';

const measure = (title, field, format) => ({title, kind: 'number', sort: field, cell: d => figure(d[field], format)});

export const columns = {
  name: {title: 'Name', kind: 'wide', sort: 'name', cell: d => [destinationLink(d.destination), d.paused && pill('paused', 'warn'), d.deadLetters && pill('dead letters')]},
  messages: measure('Messages', 'messages'),
  inFlight: measure('In flight', 'inFlight'),
  retrying: measure('Retrying', 'retrying'),
  consumers: measure('Consumers', 'consumers'),
  inRate: measure('In/s', 'inRate', rate),
  outRate: measure('Out/s', 'outRate', rate),
  enqueued: measure('Total in', 'enqueued'),
  bytes: measure('Size', 'bytes', bytes),
};

export const destinations = (kind, title, note) => view => {
  const total = h('span');
  const list = new List(view, 'destinations', {kind, sort: 'name'}, {
    columns: Object.values(columns), empty: `No ${kind}s`, key: d => d.destination,
    loaded: page => update(total, plural(page.total ?? 0, kind)),
  });
  view.live(() => list.load());
  return [
    heading(title, note, button(`New ${kind}`, () => createDestination(view, kind), 'primary')),
    card(total, list.searchBox('Filter by name'), list.node),
  ];
};

function controls(view, {destination, paused, canSend, canManage}) {
  const name = nameOf(destination), isQueue = kindOf(destination).endsWith('queue');
  const remove = () => confirmed(view, {
    title: 'Remove the destination', action: 'Remove', path: 'remove', body: {destination},
    text: `Remove ${name} with all its messages, and close its consumers? This cannot be undone.`,
    outcome() {
      location.hash = isQueue ? '#/queues' : '#/topics';
      return `Removed ${name}`;
    },
  });
  const pause = h('button', {
    'data-key': String(paused),
    click: () => atOnce(view, paused ? 'resume' : 'pause', {destination}, () => paused ? 'Deliveries resumed' : 'Deliveries paused'),
  }, paused ? 'Resume' : 'Pause');
  return [
    canManage && isQueue && [pause, button('Purge', () => deleteMessages(view, {queue: destination, all: true}, `every message in ${name}`), 'danger')],
    canManage && button('Remove', remove, 'danger'),
    canSend && button('Send a message', () => sendMessage(view, destination), 'primary'),
  ];
}

export function destination(view) {
  const destination = view.parameters.get('destination') ?? '';
  const isQueue = kindOf(destination).endsWith('queue');
  view.section(isQueue ? 'queues' : 'topics');
  const top = h('header'), tiles = h('div', {class: 'tiles'});
  view.live(async () => {
    const d = await get('destination', {destination}, view.signal);
    const note = `${isQueue ? 'Queue' : 'Topic'} · ${plural(d.producers, 'producer')} · ${plural(d.consumers, 'consumer')}`;
    update(top, [...heading([nameOf(destination), d.paused && pill('paused', 'warn')], note, controls(view, d)).children]);
    update(tiles,
      tile('Messages', count(d.messages), bytes(d.bytes)),
      tile('In flight', count(d.inFlight), `with consumers; ${count(d.retrying)} wait for a retry`),
      tile('In', count(d.enqueued), 'since the start'),
      tile('Out', count(d.dequeued), 'since the start'),
      tile('Dead-lettered', count(d.deadLettered), `${count(d.expired)} expired, ${count(d.dropped)} dropped`));
  });
  return [
    top, tiles, charts(view, destination), isQueue && messageBrowser(view, {queue: destination}),
    card('Consumers', null, consumerList(view, {destination}, {empty: 'No consumers'})),
  ];
}
