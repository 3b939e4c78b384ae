import {deleteMessages, moveMessages, retryMessages} from './actions.js';
import {get, getBytes} from './api.js';
import {h, put} from './dom.js';
import {bytes, clock, hex, moment} from './format.js';
import {List, button, card, dialog, muted, pill, toast} from './widgets.js';

/** @param {API.Message} message */
const isBinary = message => message.kind === 'bytes' || message.kind === 'object';

/**
 * readable shows bytes as text if that is what they are, and otherwise in hex.
 * @param {API.Message} message
 */
function readable(message) {
  if (message.unreadable) return `The body does not decode: ${message.unreadable}`;
  if (!isBinary(message)) return message.body;
  const text = new TextDecoder().decode(Uint8Array.from(atob(message.body), c => c.charCodeAt(0)), {stream: message.truncated});
  return /[\0-\x08\x0e-\x1f\ufffd]/.test(text) ? hex(message.body) : text;
}

/** @param {API.Message} message */
export const preview = message => readable(message) || muted('empty');

/**
 * indent lays JSON out token by token, since parsing it would round large numbers.
 * @param {string} text
 */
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

/** @param {string} title @param {[string, Content][]} entries */
export function facts(title, entries) {
  const known = entries.filter(([, value]) => value != null);
  return known.length > 0 && h('div', {}, h('h3', {}, title),
    h('dl', {class: 'facts'}, known.map(([name, value]) => [h('dt', {}, name), h('dd', {}, value)])));
}

/** @param {API.Message} m */
function details(m) {
  return [
    h('div', {}, h('h3', {}, `Body: ${m.kind}, ${bytes(m.size)}`, m.truncated && ', of which this is the start'),
      h('pre', {tabindex: 0}, indent(readable(m)))),
    facts('Headers', [
      ['Id', m.id], ['Destination', m.destination], ['First sent to', m.originalDestination], ['Sent', moment(m.timestamp)],
      ['Expires', m.expiration && moment(m.expiration)], ['Persistent', m.persistent ? 'yes' : 'no'], ['Priority', m.priority],
      ['Redeliveries', m.redeliveries], ['Correlation id', m.correlationId], ['Type', m.type], ['Reply to', m.replyTo],
      ['Group', m.groupId], ['Group sequence', m.groupSequence], ['User', m.userId],
    ]),
    facts('Properties', Object.entries(m.properties ?? {}).map(([name, value]) => [name, [value, pill(m.propertyTypes[name])]])),
  ];
}

/**
 * A plain link could not carry the session.
 * @param {Query} parameters
 */
async function download(parameters) {
  const href = URL.createObjectURL(await getBytes('body', parameters));
  h('a', {href, download: 'message.bin'}).click();
  setTimeout(() => URL.revokeObjectURL(href), 60e3);
}

/**
 * Fetches a message or a job, and shows it with the actions that `describe` gives as [text, act, kind].
 * @template {'message' | 'job'} Path
 * @param {View} view @param {Path} path @param {Query} parameters
 * @param {(found: API.Answers[Path]) => {title: string, message: API.Message, more?: Content, body: Query, actions: [string, () => void, string?][]}} describe
 */
export async function showDetails(view, path, parameters, describe) {
  /** @param {Error} error */
  const report = error => view.signal.aborted || toast(error.message, 'bad');
  let found;
  try {
    found = await get(path, parameters, view.signal);
  } catch (error) {
    return report(error);
  }
  const {title, message, more, body, actions} = describe(found);
  const tools = actions.filter(Boolean).map(([text, act, kind]) => button(text, () => {
    box.close();
    act();
  }, kind));
  const box = dialog({title, large: true, content: [more, details(message)], tools: [tools, button('Download', () => download(body).catch(report))]});
}

/** @param {View} view @param {API.Source} source @param {string} ref */
export const showMessage = (view, source, ref) => showDetails(view, 'message', {...source, ref}, message => {
  /** @param {typeof deleteMessages} action */
  const on = action => () => action(view, {...source, refs: [ref]}, `with the id ${message.id}`);
  return {
    title: 'Message', message, body: {...source, ref},
    actions: [
      message.canManage && ['Delete', on(deleteMessages), 'danger'], message.canManage && ['Move', on(moveMessages)], message.canRetry && ['Retry', on(retryMessages)],
    ],
  };
});

/**
 * messageList holds still while it is looked at, and reloads when asked, after a change or after an outage.
 * @param {View} view @param {API.Source} source @param {boolean} canManage
 */
function messageList(view, source, canManage) {
  const tools = h('div', {class: 'row'}), asOf = muted('');
  const boxes = () => [...list.node.querySelector('tbody')?.querySelectorAll('input') ?? []];
  /** @type {{selector?: string, search?: string}} the question that the rows answer; null from the moment that another is being typed */
  let shown = null;

  function showTools() {
    const refs = shown ? boxes().filter(box => box.checked).map(box => box.value) : [];
    const selector = !refs.length && boxes().length > 0 && !shown?.search && shown?.selector?.trim();
    const [selection, which] = selector ? [{...source, selector}, `matching ${selector}`] : [{...source, refs}, 'that you selected'];
    put(tools, Boolean(selector || refs.length) && [
      muted(selector ? 'All that match' : `${refs.length} selected`),
      button('Move', () => moveMessages(view, selection, which)),
      button('Delete', () => deleteMessages(view, selection, which), 'danger'),
    ]);
  }

  /** @param {FieldEvent} event */
  function tickAll({target}) {
    boxes().forEach(box => box.checked = target.checked);
    showTools();
  }

  /** @type {List<'messages'>} */
  const list = new List(view, 'messages', {...source}, {
    limit: 20, live: false, empty: 'No messages', key: m => m.ref,
    loaded() {
      shown = {...list.parameters};
      list.node.querySelector('th input')?.replaceWith(tickAllBox());
      put(asOf, ` at ${clock(Date.now())}`);
      showTools();
    },
    outdated() {
      shown = null;
      showTools();
    },
    columns: [
      canManage && {
        get title() { return tickAllBox(); },
        kind: 'tick', cell: m => h('input', {type: 'checkbox', value: m.ref, 'aria-label': 'Select', change: showTools}),
      },
      {title: 'Body', kind: 'wide', cell: m => h('button', {class: 'link mono', click: () => showMessage(view, source, m.ref)}, preview(m))},
      {title: 'Kind', cell: m => [pill(m.kind), !m.persistent && pill('not persistent', 'warn'), m.redeliveries > 0 && pill('redelivered', 'warn')]},
      {title: 'Priority', kind: 'number', cell: m => m.priority},
      {title: 'Size', kind: 'number', cell: m => bytes(m.size)},
      {title: 'Sent', kind: 'number', cell: m => muted(moment(m.timestamp))},
    ],
  });
  const tickAllBox = () => h('input', {type: 'checkbox', 'aria-label': 'Select all on this page', change: tickAll});
  return card(['Messages', asOf], [
    tools, list.searchBox("Selector: region = 'EU'", 'selector'), list.searchBox('Text in the body or id', 'search'),
    button('Refresh', () => list.turnTo()),
  ], list.node);
}

/**
 * The messages of a queue or a subscription. It shows nothing until `permit` says what the user may do.
 * @param {View} view @param {API.Source} source
 * @returns {{node: HTMLElement, permit: (rights: API.Backlog) => void}}
 */
export function messageBrowser(view, source) {
  const node = h('div');
  let known = '';
  /** @param {API.Backlog} rights */
  function permit({canRead, canManage}) {
    if (known === `${canRead} ${canManage}`) return;
    known = `${canRead} ${canManage}`;
    put(node, canRead ? messageList(view, source, canManage) : card('Messages', null, h('p', {class: 'empty'}, 'You may see the figures, but not the messages.')));
  }
  return {node, permit};
}
