// The messages that are in nobody's queue yet, or no longer: scheduled ones and dead letters.

import {confirmed, deleteMessages, retryMessages} from './actions.js';
import {h} from './dom.js';
import {count, moment, nameOf, noneSeen, plural, relative, span} from './format.js';
import {facts, preview, showDetails, showMessage} from './messages.js';
import {List, button, card, destinationLink, heading, muted} from './widgets.js';

/** @param {API.Job} job */
function repetition(job) {
  if (job.cron) return h('span', {class: 'mono'}, job.cron);
  if (!job.repeat) return muted('once');
  return `every ${span(job.periodMillis ?? 0)}, ${job.repeat < 0 ? 'for ever' : `${count(job.repeat)} more`}`;
}

/** @param {View} view */
export function scheduled(view) {
  /** @param {API.Job} job */
  const cancel = job => confirmed(view, {
    title: 'Delete the job', action: 'Delete', path: 'cancel', body: {id: job.id},
    text: `Its message will not be delivered to ${nameOf(job.message.destination)}. This cannot be undone.`,
    outcome: n => `Deleted ${plural(n, 'job')}`,
  });
  /** @param {API.Job} job */
  const open = ({id}) => showDetails(view, 'job', {id}, job => ({
    title: 'Job', message: job.message, body: {job: id}, actions: [job.canCancel && ['Delete', () => cancel(job), 'danger']],
    more: facts('Schedule', [['Job id', id], ['Next', moment(job.next)], ['Repeats', repetition(job)]]),
  }));
  const list = new List(view, 'jobs', {}, {
    empty: view.can.readAll ? 'Nothing is scheduled' : noneSeen(false, 'jobs'), key: job => job.id,
    columns: [
      {title: 'Destination', kind: 'name', cell: job => destinationLink(job.message.destination)},
      {title: 'Body', kind: 'wide', cell: job => h('button', {class: 'link mono', click: () => open(job)}, preview(job.message))},
      {title: 'Repeats', cell: repetition},
      {title: 'Next', cell: job => [moment(job.next), muted(` · ${relative(job.next)}`)]},
      {kind: 'actions', cell: job => job.canCancel && button('Delete', () => cancel(job), 'danger')},
    ],
  });
  return [
    heading('Scheduled', 'Messages that the broker delivers later, or again and again.'),
    card('Jobs', list.searchBox('Filter by destination or id'), list.node),
  ];
}

/** @param {View} view */
export function deadLetters(view) {
  /**
   * Of a group that was counted only in part, the dialog counts the whole.
   * @param {API.DeadLetters} group
   */
  const selection = ({queue, cause, origin, partial, upTo}) => ({queue, cause, origin, noOrigin: !origin, upTo: partial ? undefined : upTo});
  /** @param {API.DeadLetters} group */
  const which = ({cause, origin}) => `${origin ? `from ${nameOf(origin)}` : 'of unknown origin'} with the cause “${cause}”`;
  const list = new List(view, 'dead-letters', {}, {
    empty: noneSeen(view.can.readAll, 'dead letters'), key: group => JSON.stringify([selection(group), group.exampleRef]),
    columns: [
      {title: 'Cause', kind: 'wrap', cell: group => group.cause},
      {title: 'Messages', kind: 'number', cell: group => h('strong', {}, count(group.count), group.partial && '+')},
      {title: 'From', kind: 'name', cell: group => group.origin ? destinationLink(group.origin) : muted('unknown')},
      {title: 'Kept in', kind: 'name', cell: group => destinationLink(group.queue)},
      {title: 'Newest sent', kind: 'number', cell: group => muted(relative(group.latest))},
      {kind: 'actions', cell: group => [
        button('View', () => showMessage(view, {queue: group.queue}, group.exampleRef)),
        group.canManage && button('Delete', () => deleteMessages(view, selection(group), which(group)), 'danger'),
        group.canRetry && button('Retry', () => retryMessages(view, selection(group), which(group)), 'primary'),
      ]},
    ],
  });
  return [
    heading('Dead letters', 'A group’s causes differ only in ids and times, shown as #. Retry returns its messages to where they failed.'),
    card('By cause', list.searchBox('Filter by cause or origin'), list.node),
  ];
}
