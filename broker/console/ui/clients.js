import {confirmed, deleteMessages, unsubscribe} from './actions.js';
import {get, route} from './api.js';
import {h, put, update} from './dom.js';
import {bytes, count, noneSeen, plural, relative} from './format.js';
import {messageBrowser} from './messages.js';
import {List, button, card, destinationLink, heading, muted, numberColumn, pill, problem} from './widgets.js';

const hiddenClients = 'Other users’ clients are hidden from you.';

/**
 * Says `empty` only to a user who sees every consumer, and `emptyOfOwn` to any other.
 * @param {View} view @param {Query} parameters
 * @param {{empty: string, emptyOfOwn?: string, brief?: boolean, limit?: number, paged?: boolean}} options
 */
export function consumerList(view, parameters, {brief, empty, emptyOfOwn = 'You have no consumers', ...options}) {
  const list = new List(view, 'consumers', parameters, {
    ...options, key: c => c.id, empty: view.can.seeAll ? empty : emptyOfOwn,
    columns: [
      {title: 'Client', kind: 'wide', cell: c => [
        h('span', {title: c.id}, c.clientId || c.remoteAddress), c.stuck ? pill('stuck', 'bad') : !brief && c.slow && pill('slow', 'warn'),
      ]},
      {title: 'Destination', kind: 'name', cell: c => destinationLink(c.destination)},
      !brief && {title: 'Selector', kind: 'name', cell: c => h('span', {class: 'mono'}, c.selector)},
      {title: 'In flight', kind: 'number', cell: c => [count(c.inFlight), muted(` / ${count(c.prefetch)}`)]},
      !brief && numberColumn('Settled', 'settled'),
      numberColumn('Waiting', 'waiting'),
    ],
  });
  return [list.node, !view.can.seeAll && h('p', {class: 'aside'}, hiddenClients)];
}

/** @param {View} view */
export function connections(view) {
  /** @param {API.Connection} c */
  const disconnect = c => confirmed(view, {
    title: 'Close the connection', action: 'Disconnect', path: 'disconnect', body: {id: c.id},
    text: `Disconnect ${c.clientId || c.id}? Its unacknowledged messages will be delivered again.`,
    outcome: n => `Closed ${plural(n, 'connection')}`,
  });
  const list = new List(view, 'connections', {}, {
    empty: view.can.seeAll ? 'No connections' : 'You have no connections', key: c => c.id,
    columns: [
      {title: 'Client', kind: 'wide', cell: c => [
        h('span', {title: c.id}, c.clientId || c.id), c.slow && pill('slow', 'warn'), c.parked > 0 && pill('sends wait for room', 'bad'),
      ]},
      {title: 'User', kind: 'name', cell: c => h('span', {}, c.user)},
      {title: 'Protocol', cell: c => pill(c.protocol)},
      {title: 'From', cell: c => h('span', {class: 'mono'}, c.remoteAddress)},
      numberColumn('Producers', 'producers'), numberColumn('Consumers', 'consumers'), numberColumn('Transactions', 'transactions'),
      {title: 'Opened', kind: 'number', cell: c => muted(relative(c.since))},
      view.can.disconnect && {kind: 'actions', cell: c => button('Disconnect', () => disconnect(c), 'danger')},
    ],
  });
  return [
    heading('Connections', 'A consumer is slow when it is full and messages wait for it, and stuck when it has settled none of its messages for 30 s.'),
    card('Clients', list.searchBox('Client, user or address'), list.node, !view.can.seeAll && h('p', {class: 'aside'}, hiddenClients)),
    card('Consumers', null, consumerList(view, {}, {empty: 'No consumers', limit: 25})),
  ];
}

/** @param {API.Subscription} s */
export const subscriptionKey = s => JSON.stringify([s.clientId, s.name]);
/** @param {API.Subscription} s */
export const subscriptionLink = s => h('a', {href: route('subscription', {clientId: s.clientId, subscription: s.name})}, s.name);

/** @param {View} view */
export function subscriptions(view) {
  const list = new List(view, 'subscriptions', {}, {
    empty: noneSeen(view.can.seeAll, 'durable subscriptions'), key: subscriptionKey,
    columns: [
      {title: 'Name', kind: 'wide', cell: s => [subscriptionLink(s), s.active ? pill('online', 'good') : pill('offline')]},
      {title: 'Client', kind: 'name', cell: s => h('span', {}, s.clientId)},
      {title: 'Topic', kind: 'name', cell: s => destinationLink(s.destination)},
      {title: 'Selector', kind: 'name', cell: s => h('span', {class: 'mono'}, s.selector)},
      numberColumn('Messages', 'messages'), numberColumn('In flight', 'inFlight'), numberColumn('Size', 'bytes', bytes),
      {kind: 'actions', cell: s => s.canManage && !s.active && button('Delete', () => unsubscribe(view, s), 'danger')},
    ],
  });
  return [
    heading('Subscriptions', 'A durable subscription keeps a topic’s messages while its client is away.'),
    card('Largest backlog first', list.searchBox('Name, client or topic'), list.node),
  ];
}

/** @param {View} view */
export function subscription(view) {
  const source = {clientId: view.parameters.get('clientId'), subscription: view.parameters.get('subscription')};
  view.section('subscriptions');
  const purge = () => deleteMessages(view, {...source, all: true}, `in ${source.subscription}`);
  const top = h('header'), messages = messageBrowser(view, source);
  view.keep(async signal => {
    const s = await get('subscription', source, signal);
    const note = `Durable subscription of ${s.clientId} · ${plural(s.messages, 'message')}`;
    update(top, [...heading(s.name, note, s.canManage && button('Purge', purge, 'danger')).children]);
    messages.permit(s);
  }, error => error.status !== 0 && put(top, problem(error)));
  return [top, messages.node];
}
