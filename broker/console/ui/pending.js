// The messages that are in nobody's queue yet, or no longer: scheduled ones and dead letters.

import {confirmed, deleteMessages, retryMessages} from './actions.js';
import {h} from './dom.js';
import {count, moment, plural, relative, span} from './format.js';
import {preview, showMessage} from './messages.js';
import {List, button, card, destinationLink, heading, muted} from './widgets.js';

function repetition(job) {
  if (job.cron) return h('span', {class: 'mono'}, job.cron);
  if (!job.repeat) return muted('once');
  return `every ${span(job.periodMillis ?? 0)}, ${job.repeat < 0 ? 'for ever' : `${count(job.repeat)} more`}`;
}

export function scheduled(view) {
  const cancel = job => confirmed(view, {
    title: 'Delete the job', action: 'Delete', path: 'cancel', body: {id: job.id},
    text: 'Its message will not be delivered. This cannot be undone.', outcome: n => `Deleted ${plural(n, 'job')}`,
  });
  const list = new List(view, 'jobs', {}, {
    empty: 'Nothing is scheduled', key: job => job.id,
    columns: [
      {title: 'Destination', cell: job => destinationLink(job.message.destination)},
      {title: 'Body', kind: 'wide', cell: job => h('span', {class: 'mono', title: job.id}, preview(job.message))},
      {title: 'Repeats', cell: repetition},
      {title: 'Next', cell: job => [moment(job.next), muted(` · ${relative(job.next)}`)]},
      {kind: 'actions', cell: job => button('Delete', () => cancel(job), 'danger')},
    ],
  });
  view.live(() => list.load());
  return [
    heading('Scheduled', 'Messages that the broker delivers later, or again and again.'),
    card('Jobs', list.searchBox('Filter by destination or id'), list.node),
  ];
}

export function deadLetters(view) {
  const selection = ({queue, cause, origin}) => ({queue, cause, origin, noOrigin: !origin});
  const list = new List(view, 'dead-letters', {}, {
    empty: 'No dead letters', key: group => JSON.stringify([selection(group), group.example, group.count]),
    columns: [
      {title: 'Cause', kind: 'wrap', cell: group => group.cause},
      {title: 'Messages', kind: 'number', cell: group => h('strong', {}, count(group.count), group.partial && '+')},
      {title: 'From', cell: group => group.origin ? destinationLink(group.origin) : muted('unknown')},
      {title: 'Kept in', cell: group => destinationLink(group.queue)},
      {title: 'Newest sent', kind: 'number', cell: group => muted(relative(group.latest))},
      {kind: 'actions', cell: group => [
        button('View', () => showMessage(view, {queue: group.queue}, group.example)),
        button('Delete', () => deleteMessages(view, selection(group), `every dead letter of this group, now ${count(group.count)}${group.partial ? ' or more' : ''}`), 'danger'),
        group.origin && button('Retry', () => retryMessages(view, selection(group)), 'primary'),
      ]},
    ],
  });
  view.onChange(() => list.load());
  return [
    heading('Dead letters', 'Retry sends a whole group back to the queue or durable subscription where it failed. A message that names neither stays.'),
    card('By cause', [list.searchBox('Filter by cause or origin', 'search', 'change'), button('Refresh', () => list.load())], list.node),
  ];
}
