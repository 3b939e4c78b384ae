import {post} from './api.js';
import {h} from './dom.js';
import {button, field, toast} from './widgets.js';

/** @param {View} view */
export function signIn(view) {
  const problem = h('p', {class: 'problem', role: 'alert'}), submit = h('button', {class: 'primary', type: 'submit'}, 'Sign in');
  /** @param {FormEvent} event */
  async function submitted(event) {
    event.preventDefault();
    submit.disabled = true;
    try {
      localStorage.session = (await post('sign-in', Object.fromEntries(new FormData(event.target)))).session;
      if (location.hash === '#/sign-in') location.hash = '#/';
      await view.askBroker();
    } catch (error) {
      problem.textContent = error.status === 401 ? 'The name or the password is wrong.' : error.message;
    }
    submit.disabled = false;
  }
  return h('form', {class: 'card sign-in', submit: submitted},
    h('h1', {}, 'Sign in'),
    field('User name', 'user', {autocomplete: 'username', autocapitalize: 'none', autofocus: true}),
    field('Password or token', 'password', {type: 'password', autocomplete: 'current-password', required: true}),
    problem, submit);
}

/** @param {API.Overview} broker @param {() => void} askBroker */
export function identity({name, version, user, guest, signedIn}, askBroker) {
  // The ended token stays in storage: while one is sent, the broker ignores a Basic login that the browser remembers.
  const signOut = () => post('sign-out', {}).then(askBroker, error => toast(`You are still signed in. ${error.message}`, 'bad'));
  return [
    h('div', {}, h('strong', {title: name}, name), h('span', {class: 'muted', title: version}, user || version)),
    signedIn ? button('Sign out', signOut, 'quiet') : (user || guest) && h('a', {class: 'button quiet', href: '#/sign-in'}, 'Sign in'),
  ];
}
