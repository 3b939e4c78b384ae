import {get} from './api.js';
import {connections, subscription, subscriptions} from './clients.js';
import {destination, destinations} from './destinations.js';
import {h, icon, put, update} from './dom.js';
import {overview, standby, storage} from './overview.js';
import {deadLetters, scheduled} from './pending.js';

const pollInterval = 2000;

// A page is a function from a View to its elements. Those with a title are in the menu.
const pages = new Map([
  ['overview', {title: 'Overview', page: overview}],
  ['queues', {title: 'Queues', page: destinations('queue', 'Queues', 'Each message goes to one consumer.')}],
  ['topics', {title: 'Topics', page: destinations('topic', 'Topics', 'Each message goes to every subscriber.')}],
  ['subscriptions', {title: 'Subscriptions', page: subscriptions}],
  ['connections', {title: 'Connections', page: connections}],
  ['scheduled', {title: 'Scheduled', page: scheduled}],
  ['dead-letters', {title: 'Dead letters', page: deadLetters}],
  ['storage', {title: 'Storage', page: storage}],
  ['destination', {page: destination}],
  ['subscription', {page: subscription}],
]);

const $ = selector => document.querySelector(selector);
let view;

// View is the life of one page: it keeps the page's parts loaded until the next is shown.
class View {
  #ended = new AbortController();
  #live = [];
  #onChange = [];
  #onBroker = [];
  signal = this.#ended.signal;

  constructor(parameters, serving) {
    Object.assign(this, {parameters, serving});
  }

  live(load) { this.#live.push(load); }
  onChange(load) { this.#onChange.push(load); }
  onBroker(show) { this.#onBroker.push(show); }
  end() { this.#ended.abort(); }

  section(name) {
    for (const link of $('nav').children) link.ariaCurrent = link.hash === `#/${name}` ? 'page' : null;
  }

  refresh() {
    this.#onChange.forEach(load => load());
    return this.#poll();
  }

  async run() {
    await this.refresh();
    while (!this.signal.aborted) {
      await new Promise(resolve => setTimeout(resolve, pollInterval));
      if (!document.hidden) await this.#poll();
    }
  }

  async #poll() {
    let trouble = '';
    try {
      await Promise.all([this.#loadBroker(), ...this.#live.map(load => load())]);
    } catch (error) {
      trouble = error instanceof TypeError ? 'The broker does not answer. These figures are the last that it gave.' : error.message;
    }
    if (this.signal.aborted) return;
    $('#trouble').textContent = trouble;
    $('#trouble').hidden = !trouble;
  }

  async #loadBroker() {
    const broker = await get('broker', {}, this.signal);
    if (Boolean(broker.stats) !== this.serving) return show(!this.serving);
    document.title = `${broker.name} · Petrel`;
    update($('#identity'), h('strong', {}, broker.name),
      broker.guest ? h('a', {class: 'muted', href: 'login'}, 'Log in') : h('span', {class: 'muted', title: broker.version}, broker.user || broker.version));
    this.#onBroker.forEach(show => show(broker));
  }
}

function show(serving) {
  view?.end();
  document.querySelectorAll('dialog').forEach(box => box.close());
  const [path, query] = location.hash.slice(2).split('?');
  const name = pages.has(path) ? path : 'overview';
  view = new View(new URLSearchParams(query), serving);
  view.section(name);
  put($('main'), serving ? pages.get(name).page(view) : standby(view));
  view.run();
}

function switchTheme() {
  const {dataset} = document.documentElement;
  const dark = dataset.theme ? dataset.theme === 'dark' : matchMedia('(prefers-color-scheme: dark)').matches;
  localStorage.theme = dataset.theme = dark ? 'light' : 'dark';
}

put($('nav'), [...pages].map(([name, {title}]) => title && h('a', {href: `#/${name}`}, icon(name), title)));
put($('#theme'), icon('theme'));
$('#theme').addEventListener('click', switchTheme);
if (localStorage.theme) document.documentElement.dataset.theme = localStorage.theme;
addEventListener('hashchange', () => {
  scrollTo(0, 0);
  show(view.serving);
});
show(true);
