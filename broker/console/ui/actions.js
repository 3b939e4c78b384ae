import {Failure, get, post} from './api.js';
import {h, put} from './dom.js';
import {count, nameOf, plural} from './format.js';
import {propertyEditor} from './properties.js';
import {dialog, field, toast} from './widgets.js';

/**
 * Asks the broker for a change, says what came of it, and refreshes the page.
 * @param {View} view @param {string} path @param {object} body @param {(count: number) => string} outcome
 */
async function change(view, path, body, outcome) {
  try {
    toast(outcome((await post(path, body)).count));
  } catch (error) {
    throw error.status === 0 ? new Failure(0, `${error.message} The change may or may not have been made.`) : error;
  } finally {
    view.reload();
  }
}

/** @type {typeof change} */
export const atOnce = (...how) => change(...how).catch(error => toast(error.message, 'bad'));

/** @param {View} view @param {{title: string, text: string, action: string, path: string, body: object, outcome: (count: number) => string}} how */
export function confirmed(view, {title, text, action, path, body, outcome}) {
  dialog({title, action, danger: true, content: h('p', {}, text), submit: () => change(view, path, body, outcome)});
}

/**
 * Counts the messages of a selection, asks, and then acts on those alone: never on one that arrived since.
 * @param {View} view @param {API.Selection} selection @param {string} which the words after "3 messages"
 * @param {{action: string, note: string, danger?: boolean, fields?: Content,
 *   submit: (exact: API.Selection, form: Record<string, string>, left: (done: number, why?: string) => string) => Promise<void>}} how
 */
function onCounted(view, selection, which, {action, note, danger, fields, submit}) {
  const question = h('p', {}, 'Counting…');
  /** @type {API.Outcome} */
  let counted;
  dialog({
    title: `${action} messages`, action, danger, content: [question, fields],
    async prepare(signal) {
      counted = await post('count', selection, signal);
      put(question, counted.count ? [`${action} `, h('strong', {}, plural(counted.count, 'message')), ` ${which}? ${note}`] : `There are no messages ${which}.`);
      return counted.count > 0;
    },
    submit: form => submit({...selection, upTo: counted.upTo, limit: counted.count}, form,
      (n, others = 'with a consumer or gone') => n < counted.count ? `. Left ${count(counted.count - n)}: ${others}` : ''),
  });
}

/** @type {(view: View, selection: API.Selection, which: string) => void} */
export const deleteMessages = (view, selection, which) => onCounted(view, selection, which, {
  action: 'Delete', danger: true, note: 'This cannot be undone. Those that are with a consumer stay.',
  submit: (exact, _, left) => change(view, 'delete', exact, n => `Deleted ${plural(n, 'message')}${left(n)}`),
});

/** @type {(view: View, selection: API.Selection, which: string) => void} */
export const retryMessages = (view, selection, which) => onCounted(view, selection, which, {
  action: 'Retry', note: 'Each returns to the queue or durable subscription where it failed.',
  submit: (exact, _, left) => change(view, 'retry', exact,
    n => `Sent ${plural(n, 'message')} back${left(n, 'with a consumer, gone, or with no queue or durable subscription that you may return them to')}`),
});

/** @type {(view: View, selection: API.Selection, which: string) => void} */
export function moveMessages(view, selection, which) {
  const offer = h('label', {class: 'check', hidden: true});
  function withdrawOffer() {
    put(offer);
    offer.hidden = true;
  }
  onCounted(view, selection, which, {
    action: 'Move', note: 'Those that are with a consumer stay.',
    fields: [field('To the queue', 'to', {required: true, input: withdrawOffer}), offer],
    async submit(exact, {to, create}, left) {
      try {
        await change(view, 'move', {...exact, to: to.trim(), mustExist: !create}, n => `Moved ${plural(n, 'message')} to ${to}${left(n)}`);
      } catch (error) {
        if (error.status === 412) {
          put(offer, h('input', {type: 'checkbox', name: 'create'}), `Create the queue ${to}`);
          offer.hidden = false;
        }
        throw error;
      }
    },
  });
}

/** @param {View} view @param {'queue' | 'topic'} kind */
export function createDestination(view, kind) {
  dialog({
    title: `New ${kind}`, action: 'Create', content: field('Name', 'name', {required: true}),
    submit: ({name}) => change(view, 'create', {destination: `${kind}://${name.trim()}`}, () => `Created ${name}`),
  });
}

/**
 * Counts what would go with a destination or a subscription, asks, and removes it unless it has since got more.
 * @param {Query} what
 * @param {{title: string, action: string, ask: (shown: API.Removal) => Content, submit: (atMost: API.Removal) => Promise<void>}} how
 */
function onRemoval(what, {title, action, ask, submit}) {
  const question = h('p', {}, 'Counting…');
  /** @type {API.Removal} */
  let shown;
  dialog({
    title, action, danger: true, content: question,
    async prepare(signal) {
      shown = await get('removal', what, signal);
      put(question, ask(shown), ' This cannot be undone.');
      return true;
    },
    submit: () => submit(shown),
  });
}

/** @type {(view: View, destination: string, removed: () => void) => void} */
export const removeDestination = (view, destination, removed) => onRemoval({destination}, {
  title: 'Remove the destination', action: 'Remove',
  ask: ({messages, subscriptions}) => [
    `Remove ${nameOf(destination)} with its `,
    h('strong', {}, subscriptions > 0 && `${plural(subscriptions, 'durable subscription')} and `, plural(messages, 'message')),
    ', and close its consumers?',
  ],
  submit: atMost => change(view, 'remove', {destination, atMost}, () => `Removed ${nameOf(destination)}`).then(removed),
});

/** @type {(view: View, subscription: API.Subscription) => void} */
export const unsubscribe = (view, {clientId, name}) => onRemoval({clientId, subscription: name}, {
  title: 'Delete the subscription', action: 'Delete',
  ask: ({messages}) => `Delete ${name} of ${clientId} with its ${plural(messages, 'message')}?`,
  submit: atMost => change(view, 'unsubscribe', {clientId, subscription: name, atMost}, () => `Deleted ${name}`),
});

/** @param {View} view @param {string} destination */
export function sendMessage(view, destination) {
  const seconds = {type: 'number', min: 0, max: 4e6, step: 'any'}, properties = propertyEditor();
  dialog({
    title: `Send to ${nameOf(destination)}`, action: 'Send',
    content: [
      field('Body', 'body', {rows: 6}, 'textarea'),
      properties.node,
      h('div', {class: 'thirds'},
        field('Correlation id', 'correlationId'), field('Type', 'type'), field('Reply to', 'replyTo'),
        field('Priority', 'priority', {type: 'number', min: 0, max: 9, value: 4, required: true}),
        field('Time to live (s)', 'life', seconds), field('Delay (s)', 'delay', seconds)),
      h('label', {class: 'check'}, h('input', {type: 'checkbox', name: 'persistent', checked: true}), 'Persistent'),
    ],
    submit: ({priority, life, delay, persistent, ...rest}) => change(view, 'send', {
      ...rest, destination, properties: properties.read(), priority: Number(priority), persistent: Boolean(persistent),
      timeToLiveMillis: Math.ceil(Number(life) * 1000), delayMillis: Math.ceil(Number(delay) * 1000),
    }, () => 'Sent'),
  });
}
