import {deleteMessages, moveMessages, retryMessages} from './actions.js';
import {get, url} from './api.js';
import {h, put} from './dom.js';
import {bytes, hex, moment, plural} from './format.js';
import {List, button, card, dialog, muted, pill, toast} from './widgets.js';

const isBinary = message => message.kind === 'bytes' || message.kind === 'object';

// readable shows bytes as text if that is what they are, and otherwise in hex.
function readable(message) {
  if (message.unreadable) return `The body does not decode: ${message.unreadable}`;
  if (!isBinary(message)) return message.body;
  const text = new TextDecoder().decode(Uint8Array.from(atob(message.body), c => c.charCodeAt(0)), {stream: message.truncated});
  return /[\0-\x08\x0e-\x1f\ufffd]/.test(text) ? hex(message.body) : text;
}

export const preview = message => readable(message) || muted('empty');

// indent lays JSON out token by token, since parsing it would round large numbers.
function indent(text) {
  try {
    JSON.parse(text);
  } catch {
    return text;
  }
  let depth = 0;
  const line = () => '\n' + '  '.repeat(Math.min(depth, 20));
  return text.replace(/"(?:\\.|[^"\\])*"|\{\s*\}|\[\s*\]|[{}[\],:]|\s+/g, token => {
    switch (token) {
      case '{': case '[': depth++; return token + line();
      case '}': case ']': depth--; return line() + token;
      case ',': return token + line();
      case ':': return ': ';
      default: return token.trim();
    }
  });
}

function facts(title, entries) {
  const known = entries.filter(([, value]) => value != null);
  return known.length > 0 && h('div', {}, h('h3', {}, title),
    h('dl', {class: 'facts'}, known.map(([name, value]) => [h('dt', {}, name), h('dd', {}, String(value))])));
}

export async function showMessage(view, source, id) {
  let m;
  try {
    m = await get('message', {...source, id}, view.signal);
  } catch (error) {
    if (!view.signal.aborted) toast(error.message, 'bad');
    return;
  }
  const act = (text, action, kind) => button(text, () => {
    box.close();
    action(view, {...source, ids: [id]}, 'this message');
  }, kind);
  const box = dialog({
    title: 'Message', large: true,
    content: [
      h('div', {}, h('h3', {}, `Body: ${m.kind}, ${bytes(m.size)}`, m.truncated && ', of which this is the start'),
        h('pre', {tabindex: 0}, indent(readable(m)))),
      facts('Headers', [
        ['Id', m.id], ['Destination', m.destination], ['First sent to', m.originalDestination], ['Sent', moment(m.timestamp)],
        ['Expires', m.expiration && moment(m.expiration)], ['Persistent', m.persistent ? 'yes' : 'no'], ['Priority', m.priority],
        ['Redeliveries', m.redeliveries], ['Correlation id', m.correlationId], ['Type', m.type], ['Reply to', m.replyTo],
        ['Group', m.groupId], ['Group sequence', m.groupSequence], ['User', m.userId],
      ]),
      facts('Properties', Object.entries(m.properties ?? {})),
    ],
    tools: [
      act('Delete', deleteMessages, 'danger'), act('Move', moveMessages), m.properties?.dlqDeliveryFailureCause && act('Retry', retryMessages),
      h('a', {class: 'button', href: url('body', {...source, id}), download: true}, 'Download'),
    ],
  });
}

// messageBrowser lists the messages of a queue or a subscription. It holds
// still while they are looked at, and reloads when asked or after a change.
export function messageBrowser(view, source) {
  const tools = h('div', {class: 'row'});
  const boxes = () => [...list.node.querySelectorAll('td input')];

  function showTools() {
    const ids = boxes().filter(box => box.checked).map(box => box.value);
    const {selector, search} = list.parameters;
    const bySelector = !ids.length && selector?.trim() && !search && list.items.length > 0;
    const selection = {...source, ...(bySelector ? {selector} : {ids})};
    const what = bySelector ? `every message that matches ${selector}` : plural(ids.length, 'message');
    put(tools, (bySelector || ids.length > 0) && [
      muted(bySelector ? 'All that match' : `${ids.length} selected`),
      button('Move', () => moveMessages(view, selection, what)),
      button('Delete', () => deleteMessages(view, selection, what), 'danger'),
    ]);
  }

  function tickAll({target}) {
    boxes().forEach(box => box.checked = target.checked);
    showTools();
  }

  const list = new List(view, 'messages', {...source}, {
    limit: 20, empty: 'No messages', key: m => m.id,
    loaded() {
      put(list.node);
      showTools();
    },
    columns: [
      {
        get title() { return h('input', {type: 'checkbox', 'aria-label': 'Select all on this page', change: tickAll}); },
        kind: 'tick', cell: m => h('input', {type: 'checkbox', value: m.id, 'aria-label': 'Select', change: showTools}),
      },
      {title: 'Body', kind: 'wide', cell: m => h('button', {class: 'link mono', click: () => showMessage(view, source, m.id)}, preview(m))},
      {title: 'Kind', cell: m => [pill(m.kind), !m.persistent && pill('not persistent', 'warn'), m.redeliveries > 0 && pill('redelivered', 'warn')]},
      {title: 'Priority', kind: 'number', cell: m => m.priority},
      {title: 'Size', kind: 'number', cell: m => bytes(m.size)},
      {title: 'Sent', kind: 'number', cell: m => muted(moment(m.timestamp))},
    ],
  });
  view.onChange(() => list.load());
  return card('Messages', [
    tools, list.searchBox("Selector, such as region = 'EU'", 'selector', 'change'), list.searchBox('Text in the body or id', 'search', 'change'),
    button('Refresh', () => list.load()),
  ], list.node);
}
