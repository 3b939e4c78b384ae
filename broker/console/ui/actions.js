import {post} from './api.js';
import {h} from './dom.js';
import {nameOf, plural} from './format.js';
import {dialog, field, toast} from './widgets.js';

// change asks the broker for a change, says what came of it, and refreshes the page.
async function change(view, path, body, outcome) {
  const {count, left} = await post(path, body);
  toast(outcome(count, left));
  view.refresh();
}

export const atOnce = (...how) => change(...how).catch(error => toast(error.message, 'bad'));

export function confirmed(view, {title, text, action, path, body, outcome}) {
  dialog({title, action, danger: true, content: h('p', {}, text), submit: () => change(view, path, body, outcome)});
}

export function deleteMessages(view, selection, what) {
  confirmed(view, {
    title: 'Delete messages', action: 'Delete', path: 'delete', body: selection,
    text: `Delete ${what}? This cannot be undone. Messages that are with a consumer stay.`,
    outcome: n => `Deleted ${plural(n, 'message')}`,
  });
}

export function moveMessages(view, selection, what) {
  dialog({
    title: 'Move messages', action: 'Move',
    content: [h('p', {}, `Move ${what}. Messages that are with a consumer stay.`), field('To the queue', 'to', {required: true})],
    submit: ({to}) => change(view, 'move', {...selection, to: to.trim()}, n => `Moved ${plural(n, 'message')} to ${to}`),
  });
}

export const retryMessages = (view, selection) => atOnce(view, 'retry', selection,
  (n, left) => `Sent ${plural(n, 'message')} back` +
    (left ? `. Left ${plural(left, 'message')}: with a consumer, or with no queue or durable subscription that you may return them to` : ''));

export function createDestination(view, kind) {
  dialog({
    title: `New ${kind}`, action: 'Create', content: field('Name', 'name', {required: true}),
    submit: ({name}) => change(view, 'create', {destination: `${kind}://${name.trim()}`}, () => `Created ${name}`),
  });
}

// A value is a number or a boolean if it reads back the same, and otherwise a string. Quotes force a string.
function propertyValue(text) {
  if (text === 'true' || text === 'false') return text === 'true';
  if (Number.isFinite(Number(text)) && String(Number(text)) === text) return Number(text);
  return text.replace(/^"(.*)"$/, '$1');
}

function parseProperties(text) {
  return Object.fromEntries(text.split('\n').filter(line => line.trim()).map(line => {
    const at = line.indexOf('=');
    if (at < 1) throw new Error(`A property is NAME=VALUE, and this is not: ${line}`);
    return [line.slice(0, at).trim(), propertyValue(line.slice(at + 1).trim())];
  }));
}

export function sendMessage(view, destination) {
  const seconds = {type: 'number', min: 0, max: 4e6, step: 'any'};
  dialog({
    title: `Send to ${nameOf(destination)}`, action: 'Send',
    content: [
      field('Body', 'body', {rows: 6}, 'textarea'),
      field('Properties, one a line', 'properties', {rows: 2, placeholder: 'region=EU\ntotal=120'}, 'textarea'),
      h('div', {class: 'thirds'},
        field('Correlation id', 'correlationId'), field('Type', 'type'), field('Reply to', 'replyTo'),
        field('Priority', 'priority', {type: 'number', min: 0, max: 9, value: 4, required: true}),
        field('Time to live (s)', 'life', seconds), field('Delay (s)', 'delay', seconds)),
      h('label', {class: 'check'}, h('input', {type: 'checkbox', name: 'persistent', checked: true}), 'Persistent'),
    ],
    submit: ({properties, priority, life, delay, persistent, ...rest}) => change(view, 'send', {
      ...rest, destination, properties: parseProperties(properties), priority: Number(priority), persistent: Boolean(persistent),
      timeToLiveMillis: Math.ceil(life * 1000), delayMillis: Math.ceil(delay * 1000),
    }, () => 'Sent'),
  });
}
