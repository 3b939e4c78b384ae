import {get} from './api.js';
import {connections, subscription, subscriptions} from './clients.js';
import {destination, destinations} from './destinations.js';
import {h, icon, put, update} from './dom.js';
import {moment} from './format.js';
import {overview, standby, storage} from './overview.js';
import {deadLetters, scheduled} from './pending.js';
import {identity, signIn} from './session.js';
import {View} from './view.js';

const pollInterval = 2000;
// A broker that takes longer to give its totals is frozen, or out of reach.
const patience = 3000;

/**
 * A page is a function from a View to its elements. Those with a title are in the menu.
 * @type {Map<string, {title?: string, page: (view: View) => Content}>}
 */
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
  ['sign-in', {page: signIn}],
]);

/** @type {(selector: string) => HTMLElement} */
const $ = selector => document.querySelector(selector);
/** @type {View | undefined} */
let view;
/** @type {API.Overview | null | undefined} the broker's last answer, which is null if it wants a sign-in */
let broker;
let answeredAt = 0, asked = 0;

/**
 * A page is built for one user and one role of the broker, and is built again when either changes.
 * @param {API.Overview} answer
 */
const footing = answer => JSON.stringify(answer && [answer.user, answer.signedIn, answer.can, Boolean(answer.stats)]);

async function askBroker() {
  const turn = ++asked;
  let answer = null, failure;
  try {
    answer = await get('broker', {}, AbortSignal.timeout(patience));
  } catch (error) {
    if (error.status !== 401 && error.status !== 403) failure = error;
  }
  if (turn !== asked) return;
  if (failure) return showTrouble(failure.message + (broker ? ` What is shown is from ${moment(answeredAt)}, and may have changed.` : ''));
  const recovered = isInTrouble() || answer?.stats?.started !== broker?.stats?.started, changed = footing(answer) !== footing(broker);
  [broker, answeredAt] = [answer, Date.now()];
  showTrouble('');
  document.title = broker ? `${broker.name} · Petrel` : 'Petrel';
  update($('#identity'), broker && identity(broker, askBroker));
  if (changed) return show();
  view.showBroker(broker);
  if (recovered) view.reload();
  else view.poll();
}

const isInTrouble = () => !$('#trouble').hidden;

/** @param {string} text */
function showTrouble(text) {
  update($('#trouble'), text);
  $('#trouble').hidden = !text;
  $('main').classList.toggle('stale', Boolean(text && broker));
}

function show() {
  view?.end();
  document.querySelectorAll('dialog').forEach(box => box.close());
  const [path, query] = location.hash.slice(2).split('?');
  const name = pages.has(path) ? path : 'overview';
  const page = !broker || name === 'sign-in' ? signIn : broker.stats ? pages.get(name).page : standby;
  view = new View(new URLSearchParams(query), broker?.can ?? {}, askBroker);
  view.section(name);
  $('nav').hidden = !broker;
  put($('main'), page(view));
  view.showBroker(broker);
  $('main [autofocus]')?.focus();
}

async function watch() {
  for (;;) {
    if ((broker !== null || isInTrouble()) && !document.hidden) await askBroker().catch(reportError);
    await new Promise(resolve => setTimeout(resolve, pollInterval));
  }
}

/**
 * After the first click of a double click, another button may be under the pointer.
 * @param {MouseEvent} event
 */
function ignoreRepeatedClick(event) {
  const target = /** @type {Element} */ (event.target);
  if (event.detail < 2 || !target.closest('button') || target.closest('.pager, fieldset, #theme')) return;
  event.preventDefault();
  event.stopPropagation();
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
  if (view) show();
});
addEventListener('click', ignoreRepeatedClick, {capture: true});
addEventListener('storage', askBroker); // another tab has signed in
document.addEventListener('visibilitychange', () => document.hidden || askBroker());
watch();
