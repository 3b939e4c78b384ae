import {get, route} from './api.js';
import {h, put, update} from './dom.js';
import {count, kindOf, nameOf} from './format.js';

/** @param {string} text */
export const pill = (text, tone = '') => h('span', {class: `pill ${tone}`}, text);
/** @param {Content} text */
export const muted = text => h('span', {class: 'muted'}, text);
/** @param {number} n */
export const figure = (n, format = count) => n ? format(n) : muted(format(0));
/**
 * The key keeps update from giving one button's listener another's text.
 * @type {(text: string, click: () => unknown, kind?: string) => HTMLButtonElement}
 */
export const button = (text, click, kind) => h('button', {type: 'button', class: kind, 'data-key': text, click}, text);
/**
 * A rate says what is happening now, so it is not shown while the broker does not answer.
 * @param {Content[]} content
 */
export const liveRate = (...content) => h('span', {class: 'rate'}, h('span', {}, content));
/** @param {Error} error */
export const problem = error => h('p', {class: 'problem'}, error.message);
/** @type {(title: Content, tools: Content, ...content: Content[]) => HTMLElement} */
export const card = (title, tools, ...content) => h('section', {class: 'card'}, h('header', {}, h('h2', {}, title), tools), content);
/** @type {(title: Content, note: Content, ...tools: Content[]) => HTMLElement} */
export const heading = (title, note, ...tools) =>
  h('header', {}, h('div', {}, h('h1', {}, title), h('p', {class: 'muted'}, note)), h('div', {class: 'row'}, tools));
/** @type {(label: string, value: Content, note: string) => HTMLElement} */
export const tile = (label, value, note) =>
  h('dl', {class: 'card tile'}, h('dt', {}, label), h('dd', {}, h('strong', {}, value), h('small', {}, note)));

/** @param {string} destination */
export function destinationLink(destination) {
  const kind = kindOf(destination), name = nameOf(destination).split(/(?<=[.,/])/).map(part => [part, h('wbr')]);
  if (/,|(^|\.)[*>](\.|$)/.test(nameOf(destination))) return h('span', {title: destination}, name);
  return [h('a', {href: route('destination', {destination}), title: destination}, name), kind.startsWith('temp') && pill('temporary')];
}

/** @param {number} fraction */
export function bar(fraction, tone = '') {
  const percent = fraction > 0 ? Math.max(Math.min(Math.round(fraction * 100), 100), 1) : 0;
  const filled = h('i', {class: tone});
  filled.style.width = `${percent}%`;
  return h('span', {class: 'bar'}, filled);
}

/**
 * @template T
 * @param {Column<T>[]} columns @param {T[]} items
 * @param {{empty?: string, key?: (item: T) => string, sorted?: string, sortBy?: (sort: string) => void}} options
 */
export function table(columns, items, {empty, key = () => '', sorted, sortBy}) {
  if (!items.length) return h('p', {class: 'empty'}, empty);
  /** @param {Column<T>} column */
  const head = ({title, kind, sort}) => h('th', {class: kind, 'aria-sort': sortBy && sort === sorted && (sort === 'name' ? 'ascending' : 'descending')},
    sortBy && sort ? button(String(title), () => sortBy(sort)) : title);
  /** @param {T} item */
  const row = item => h('tr', {'data-key': key(item)}, columns.map(({title, cell, kind}) =>
    h('td', {class: kind, 'data-label': typeof title === 'string' && title}, cell(item, items))));
  return h('div', {class: 'scroll'}, h('table', {}, h('thead', {}, h('tr', {}, columns.map(head))), h('tbody', {}, items.map(row))));
}

/** @type {<Field extends string>(title: string, field: Field, format?: (n: number) => string) => Column<Record<Field, number>>} */
export const numberColumn = (title, field, format) => ({title, kind: 'number', sort: field, cell: item => figure(item[field], format)});

const typingPause = 300;

/**
 * List is one page of a list that the broker filters, sorts and cuts, so its cost in the browser does not grow
 * with the broker.
 * @template {keyof API.Lists} Path
 */
export class List {
  node = h('div');
  #offset = 0;
  #loader;

  /** @param {View} view @param {Path} path @param {Query} parameters @param {ListOptions<API.Lists[Path]>} options */
  constructor(view, path, parameters, options) {
    this.path = path;
    this.parameters = parameters;
    this.options = {limit: 50, paged: true, live: true, ...options, columns: options.columns.filter(Boolean)};
    this.#loader = view.keep(signal => this.#load(signal), error => this.#fail(error), this.options.live);
  }

  /** @param {Query} parameters */
  set(parameters, delay = 0) {
    Object.assign(this.parameters, parameters);
    this.turnTo(0, delay);
  }

  /** Until the new page comes, nothing in the old one can be chosen. */
  turnTo(offset = this.#offset, delay = 0) {
    this.#offset = offset;
    this.node.querySelector('tbody')?.setAttribute('inert', '');
    this.options.outdated?.();
    this.#loader.run(delay);
  }

  /** @param {string} placeholder */
  searchBox(placeholder, name = 'search') {
    return h('input', {type: 'search', name, placeholder, 'aria-label': placeholder, value: this.parameters[name], spellcheck: 'false',
      input: ({target}) => this.set({[name]: target.value}, typingPause)});
  }

  /** @param {AbortSignal} signal */
  async #load(signal) {
    const question = {...this.parameters, offset: this.#offset, limit: this.options.limit};
    const page = /** @type {API.Page<API.Lists[Path]>} */ (await get(this.path, question, signal));
    if (signal.aborted) return;
    if (!page.items.length && this.#offset > 0) return this.turnTo(0);
    /** @type {(sort: string) => void} */
    const sortBy = this.options.paged && 'sort' in this.parameters && (sort => this.set({sort}));
    const empty = this.parameters.search || String(this.parameters.selector ?? '').trim() ? 'Nothing matches' : this.options.empty;
    update(this.node, table(this.options.columns, page.items, {...this.options, empty, sorted: String(this.parameters.sort), sortBy}), this.#pager(page));
    this.options.loaded?.(page);
  }

  /** @param {import('./api.js').Failure} error */
  #fail(error) {
    if (error.status === 0 && this.options.live && this.node.querySelector('tbody:not([inert])')) return; // the banner says how old it is
    put(this.node, problem(error));
    this.options.outdated?.();
  }

  /** @param {API.Page<unknown>} page */
  #pager({items, total, more}) {
    /** @type {(text: string, step: number, enabled: boolean) => HTMLButtonElement} */
    const turn = (text, step, enabled) => h('button', {disabled: !enabled, click: () => this.turnTo(Math.max(this.#offset + step * this.options.limit, 0))}, text);
    return this.options.paged && (more || this.#offset > 0) && h('div', {class: 'pager'},
      h('span', {}, `${count(this.#offset + 1)}–${count(this.#offset + items.length)}`, total && ` of ${count(total)}`),
      turn('Previous', -1, this.#offset > 0), turn('Next', 1, more));
  }
}

/** @param {string} text @param {'bad'} [tone] */
export function toast(text, tone) {
  const note = h('p', {class: tone}, text);
  document.querySelector('#toasts').append(note);
  setTimeout(() => note.remove(), tone ? 9000 : 4000);
}

/**
 * Shows a form, unless one is open. Its submit gets the fields, and an error that it throws stays in the form.
 * With prepare, the form can be submitted only once that has returned true.
 * @param {{title: string, content: Content, action?: string, danger?: boolean, large?: boolean, tools?: Content,
 *   prepare?: (signal: AbortSignal) => Promise<boolean>, submit?: (fields: Record<string, string>) => Promise<void>}} how
 */
export function dialog({title, content, action, danger, large, tools, prepare, submit}) {
  if (document.querySelector('dialog[open]')) return;
  const closed = new AbortController(), trouble = h('p', {class: 'problem', role: 'alert'});
  const confirm = action && h('button', {class: danger ? 'primary danger' : 'primary', type: 'submit', disabled: Boolean(prepare)}, action);
  const cancel = button(action ? 'Cancel' : 'Close', () => box.close());
  /** @param {FormEvent} event */
  async function submitted(event) {
    event.preventDefault();
    confirm.disabled = true;
    cancel.textContent = 'Close'; // which does not stop the change
    try {
      await submit(/** @type {Record<string, string>} */ (Object.fromEntries(new FormData(event.target))));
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

/** @type {(label: string, name: string, attributes?: Attributes, tag?: 'input' | 'textarea') => HTMLLabelElement} */
export const field = (label, name, attributes = {}, tag = 'input') =>
  h('label', {}, label, h(tag, {name, spellcheck: 'false', autocomplete: 'off', ...attributes}));
