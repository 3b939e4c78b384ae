import {get, route} from './api.js';
import {h, put, update} from './dom.js';
import {count, kindOf, nameOf} from './format.js';

export const pill = (text, tone = '') => h('span', {class: `pill ${tone}`}, text);
export const muted = text => h('span', {class: 'muted'}, text);
export const figure = (n, format = count) => n ? format(n) : muted(format(0));
export const button = (text, click, kind) => h('button', {type: 'button', class: kind, click}, text);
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

// A column is {title, cell(item, items), kind, sort}, where kind is its class.
export function table(columns, items, {empty, key = () => '', sorted, sortBy}) {
  if (!items.length) return h('p', {class: 'empty'}, empty);
  const head = ({title, kind, sort}) => h('th', {class: kind, 'aria-sort': sortBy && sort && sort === sorted && 'descending'},
    sortBy && sort ? button(title, () => sortBy(sort)) : title);
  const row = item => h('tr', {'data-key': key(item)}, columns.map(({cell, kind}) => h('td', {class: kind}, cell(item, items))));
  return h('div', {class: 'scroll'}, h('table', {}, h('thead', {}, h('tr', {}, columns.map(head))), h('tbody', {}, items.map(row))));
}

// List is one page of a list that the broker filters, sorts and cuts, so its
// cost in the browser does not grow with the broker.
export class List {
  node = h('div');
  items = [];
  #offset = 0;
  #pending;

  constructor(view, path, parameters, {columns, limit = 50, paged = true, loaded, ...options}) {
    Object.assign(this, {view, path, parameters, columns, limit, paged, loaded, options});
  }

  set(parameters) {
    Object.assign(this.parameters, parameters);
    return this.#turnTo(0);
  }

  #turnTo(offset) {
    this.#offset = offset;
    return this.load();
  }

  searchBox(placeholder, name = 'search', event = 'input') {
    return h('input', {type: 'search', name, placeholder, 'aria-label': placeholder, value: this.parameters[name], spellcheck: 'false',
      [event]: ({target}) => this.set({[name]: target.value})});
  }

  async load() {
    this.#pending?.abort();
    const signal = AbortSignal.any([this.view.signal, (this.#pending = new AbortController()).signal]);
    try {
      const page = await get(this.path, {...this.parameters, offset: this.#offset, limit: this.limit}, signal);
      if (!page.items.length && this.#offset > 0) return this.#turnTo(0);
      this.items = page.items;
      this.loaded?.(page);
      const sortBy = this.paged && (sort => this.set({sort}));
      update(this.node, table(this.columns, page.items, {...this.options, sorted: this.parameters.sort, sortBy}), this.#pager(page));
    } catch (error) {
      if (signal.aborted) return;
      this.items = [];
      this.loaded?.({items: []});
      put(this.node, h('p', {class: 'problem'}, error.message));
    }
  }

  #pager({items, total, more}) {
    const turn = (text, step, enabled) => h('button', {disabled: !enabled, click: () => this.#turnTo(this.#offset + step * this.limit)}, text);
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

// dialog shows a form. Its submit gets the fields, and an error that it throws stays in the form.
export function dialog({title, content, action, danger, large, tools, submit}) {
  const problem = h('p', {class: 'problem', role: 'alert'});
  const confirm = action && h('button', {class: danger ? 'primary danger' : 'primary', type: 'submit'}, action);
  async function submitted(event) {
    event.preventDefault();
    confirm.disabled = true;
    try {
      await submit(Object.fromEntries(new FormData(event.target)));
      box.close();
    } catch (error) {
      problem.textContent = error.message;
      confirm.disabled = false;
    }
  }
  const box = h('dialog', {class: large && 'large', 'aria-label': title, close: () => box.remove()},
    h('form', {submit: submitted}, h('h2', {}, title), content, problem,
      h('footer', {}, tools, button(action ? 'Cancel' : 'Close', () => box.close()), confirm)));
  document.body.append(box);
  box.showModal();
  return box;
}

export const field = (label, name, attributes = {}, tag = 'input') =>
  h('label', {}, label, h(tag, {name, spellcheck: 'false', autocomplete: 'off', ...attributes}));
