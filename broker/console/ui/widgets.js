import {get, route} from './api.js';
import {h, put, update} from './dom.js';
import {count, kindOf, nameOf} from './format.js';

export const pill = (text, tone = '') => h('span', {class: `pill ${tone}`}, text);
export const muted = text => h('span', {class: 'muted'}, text);
export const figure = (n, format = count) => n ? format(n) : muted(format(0));
// The key keeps update from giving one button's listener another's text.
export const button = (text, click, kind) => h('button', {type: 'button', class: kind, 'data-key': text, click}, text);
// A rate says what is happening now, so it is not shown while the broker does not answer.
export const liveRate = (...content) => h('span', {class: 'rate'}, h('span', {}, content));
export const problem = error => h('p', {class: 'problem'}, error.message);
export const card = (title, tools, ...content) => h('section', {class: 'card'}, h('header', {}, h('h2', {}, title), tools), content);
export const heading = (title, note, ...tools) =>
  h('header', {}, h('div', {}, h('h1', {}, title), h('p', {class: 'muted'}, note)), h('div', {class: 'row'}, tools));
export const tile = (label, value, note) =>
  h('dl', {class: 'card tile'}, h('dt', {}, label), h('dd', {}, h('strong', {}, value), h('small', {}, note)));

export function destinationLink(destination) {
  const name = nameOf(destination), kind = kindOf(destination);
  if (/,|(^|\.)[*>](\.|$)/.test(name)) return h('span', {title: destination}, name);
  return [h('a', {href: route('destination', {destination}), title: destination}, name), kind.startsWith('temp') && pill('temporary')];
}

export function bar(fraction, tone = '') {
  const percent = fraction > 0 ? Math.max(Math.min(Math.round(fraction * 100), 100), 1) : 0;
  const filled = h('i', {class: tone});
  filled.style.width = `${percent}%`;
  return h('span', {class: 'bar'}, filled);
}

// A column is {title, cell(item, items), kind, sort}, where kind is its class. Empty is what to say of no items.
export function table(columns, items, {empty, key = () => '', sorted, sortBy}) {
  if (!items.length) return h('p', {class: 'empty'}, empty);
  const head = ({title, kind, sort}) => h('th', {class: kind, 'aria-sort': sortBy && sort && sort === sorted && 'descending'},
    sortBy && sort ? button(title, () => sortBy(sort)) : title);
  const row = item => h('tr', {'data-key': key(item)}, columns.map(({cell, kind}) => h('td', {class: kind}, cell(item, items))));
  return h('div', {class: 'scroll'}, h('table', {}, h('thead', {}, h('tr', {}, columns.map(head))), h('tbody', {}, items.map(row))));
}

const typingPause = 300;

/**
 * List is one page of a list that the broker filters, sorts and cuts, so its cost in the browser does not grow
 * with the broker. Its `loaded` hears of each page, and `outdated` that the rows no longer answer the question.
 */
export class List {
  node = h('div');
  #offset = 0;
  #loader;

  /** @param {import('./view.js').View} view @param {string} path @param {import('./api.js').Query} parameters */
  constructor(view, path, parameters, {columns, limit = 50, paged = true, live = true, loaded, outdated, ...options}) {
    Object.assign(this, {path, parameters, columns: columns.filter(Boolean), limit, paged, loaded, outdated, options});
    this.#loader = view.keep(signal => this.#load(signal), error => this.#fail(error, live), live);
  }

  /** @param {import('./api.js').Query} parameters */
  set(parameters, delay = 0) {
    Object.assign(this.parameters, parameters);
    this.turnTo(0, delay);
  }

  /** Until the new page comes, nothing in the old one can be chosen. */
  turnTo(offset = this.#offset, delay = 0) {
    this.#offset = offset;
    this.node.querySelector('tbody')?.setAttribute('inert', '');
    this.outdated?.();
    this.#loader.run(delay);
  }

  searchBox(placeholder, name = 'search') {
    return h('input', {type: 'search', name, placeholder, 'aria-label': placeholder, value: this.parameters[name], spellcheck: 'false',
      input: ({target}) => this.set({[name]: target.value}, typingPause)});
  }

  async #load(signal) {
    const page = await get(this.path, {...this.parameters, offset: this.#offset, limit: this.limit}, signal);
    if (signal.aborted) return;
    if (!page.items.length && this.#offset > 0) return this.turnTo(0);
    const sortBy = this.paged && (sort => this.set({sort}));
    const empty = this.parameters.search || this.parameters.selector?.trim() ? 'Nothing matches' : this.options.empty;
    update(this.node, table(this.columns, page.items, {...this.options, empty, sorted: this.parameters.sort, sortBy}), this.#pager(page));
    this.loaded?.(page);
  }

  #fail(error, live) {
    if (error.status === 0 && live && this.node.querySelector('tbody:not([inert])')) return; // the banner says how old it is
    put(this.node, problem(error));
    this.outdated?.();
  }

  #pager({items, total, more}) {
    const turn = (text, step, enabled) => h('button', {disabled: !enabled, click: () => this.turnTo(Math.max(this.#offset + step * this.limit, 0))}, text);
    return this.paged && (more || this.#offset > 0) && h('div', {class: 'pager'},
      h('span', {}, `${count(this.#offset + 1)}–${count(this.#offset + items.length)}`, total && ` of ${count(total)}`),
      turn('Previous', -1, this.#offset > 0), turn('Next', 1, more));
  }
}

export function toast(text, tone) {
  const note = h('p', {class: tone}, text);
  document.querySelector('#toasts').append(note);
  setTimeout(() => note.remove(), tone ? 9000 : 4000);
}

/**
 * Shows a form, unless one is open. Its submit gets the fields, and an error that it throws stays in the form.
 * With prepare, the form can be submitted only once that has returned true.
 * @param {{title: string, content: any, action?: string, danger?: boolean, large?: boolean, tools?: any,
 *   prepare?: (signal: AbortSignal) => Promise<boolean>, submit?: (fields: Record<string, string>) => Promise<void>}} how
 */
export function dialog({title, content, action, danger, large, tools, prepare, submit}) {
  if (document.querySelector('dialog[open]')) return;
  const closed = new AbortController(), trouble = h('p', {class: 'problem', role: 'alert'});
  const confirm = action && h('button', {class: danger ? 'primary danger' : 'primary', type: 'submit', disabled: Boolean(prepare)}, action);
  const cancel = button(action ? 'Cancel' : 'Close', () => box.close());
  async function submitted(event) {
    event.preventDefault();
    confirm.disabled = true;
    cancel.textContent = 'Close'; // which does not stop the change
    try {
      await submit(Object.fromEntries(new FormData(event.target)));
      box.close();
    } catch (error) {
      if (!box.open) toast(error.message, 'bad');
      trouble.textContent = error.message;
      confirm.disabled = false;
      cancel.textContent = 'Cancel';
    }
  }
  function close() {
    closed.abort();
    box.remove();
  }
  const box = h('dialog', {class: large && 'large', 'aria-label': title, close},
    h('form', {submit: submitted}, h('h2', {}, title), content, trouble, h('footer', {}, tools, cancel, confirm)));
  document.body.append(box);
  box.showModal();
  prepare?.(closed.signal).then(ready => confirm.disabled = !ready, error => trouble.textContent = error.message);
  return box;
}

export const field = (label, name, attributes = {}, tag = 'input') =>
  h('label', {}, label, h(tag, {name, spellcheck: 'false', autocomplete: 'off', ...attributes}));
