import {confirmed, deleteMessages} from './actions.js';
import {route} from './api.js';
import {h} from './dom.js';
import {bytes, count, plural, relative} from './format.js';
import {messageBrowser} from './messages.js';
import {List, button, card, destinationLink, figure, heading, muted, pill} from './widgets.js';

const number = (title, field, format) => ({title, kind: 'number', cell: item => figure(item[field], format)});

export function consumerList(view, parameters, {brief, ...options}) {
  const list = new List(view, 'consumers', parameters, {
    ...options, key: c => c.id,
    columns: [
      {title: 'Client', kind: 'wide', cell: c => [h('span', {title: c.id}, c.clientId || c.remoteAddress), !brief && c.slow && pill('slow', 'warn')]},
      {title: 'Destination', cell: c => destinationLink(c.destination)},
      !brief && {title: 'Selector', cell: c => h('span', {class: 'mono', title: c.selector}, c.selector)},
      {title: 'In flight', kind: 'number', cell: c => [count(c.inFlight), muted(` / ${count(c.prefetch)}`)]},
      !brief && number('Settled', 'settled'),
      number('Waiting', 'waiting'),
    ].filter(Boolean),
  });
  view.live(() => list.load());
  return list.node;
}

export function connections(view) {
  const disconnect = c => confirmed(view, {
    title: 'Close the connection', action: 'Disconnect', path: 'disconnect', body: {id: c.id},
    text: `Disconnect ${c.clientId || c.id}? Its unacknowledged messages will be delivered again.`,
    outcome: n => `Closed ${plural(n, 'connection')}`,
  });
  const list = new List(view, 'connections', {}, {
    empty: 'No connections', key: c => c.id,
    columns: [
      {title: 'Client', kind: 'wide', cell: c => [
        h('span', {title: c.id}, c.clientId || c.id), c.slow && pill('slow', 'warn'), c.parked > 0 && pill('sends wait for room', 'bad'),
      ]},
      {title: 'User', cell: c => c.user},
      {title: 'Protocol', cell: c => pill(c.protocol)},
      {title: 'From', cell: c => h('span', {class: 'mono'}, c.remoteAddress)},
      number('Producers', 'producers'), number('Consumers', 'consumers'), number('Transactions', 'transactions'),
      {title: 'Opened', kind: 'number', cell: c => muted(relative(c.since))},
      {kind: 'actions', cell: c => button('Disconnect', () => disconnect(c), 'danger')},
    ],
  });
  view.live(() => list.load());
  return [
    heading('Connections', 'A consumer is slow when it is full and messages wait for it.'),
    card('Clients', list.searchBox('Filter by client, user or address'), list.node),
    card('Consumers', null, consumerList(view, {}, {empty: 'No consumers', limit: 25})),
  ];
}

export const subscriptionKey = s => JSON.stringify([s.clientId, s.name]);
export const subscriptionLink = s => h('a', {href: route('subscription', {clientId: s.clientId, subscription: s.name})}, s.name);

export function subscriptions(view) {
  const unsubscribe = s => confirmed(view, {
    title: 'Delete the subscription', action: 'Delete', path: 'unsubscribe', body: {clientId: s.clientId, subscription: s.name},
    text: `Delete ${s.name} of ${s.clientId} with its messages? This cannot be undone.`,
    outcome: () => `Deleted ${s.name}`,
  });
  const list = new List(view, 'subscriptions', {}, {
    empty: 'No durable subscriptions', key: subscriptionKey,
    columns: [
      {title: 'Name', kind: 'wide', cell: s => [subscriptionLink(s), s.active ? pill('online', 'good') : pill('offline')]},
      {title: 'Client', cell: s => s.clientId},
      {title: 'Topic', cell: s => destinationLink(s.destination)},
      {title: 'Selector', cell: s => h('span', {class: 'mono', title: s.selector}, s.selector)},
      number('Messages', 'messages'), number('In flight', 'inFlight'), number('Size', 'bytes', bytes),
      {kind: 'actions', cell: s => !s.active && button('Delete', () => unsubscribe(s), 'danger')},
    ],
  });
  view.live(() => list.load());
  return [
    heading('Subscriptions', 'A durable subscription keeps a topic’s messages while its client is away.'),
    card('Largest backlog first', list.searchBox('Filter by name, client or topic'), list.node),
  ];
}

export function subscription(view) {
  const source = {clientId: view.parameters.get('clientId'), subscription: view.parameters.get('subscription')};
  view.section('subscriptions');
  const purge = () => deleteMessages(view, {...source, all: true}, `every message in ${source.subscription}`);
  return [heading(source.subscription, `Durable subscription of ${source.clientId}`, button('Purge', purge, 'danger')), messageBrowser(view, source)];
}
