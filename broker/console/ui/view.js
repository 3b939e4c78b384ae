/**
 * @typedef {(signal: AbortSignal) => Promise<void>} Load
 * @typedef {(error: import('./api.js').Failure) => void} Failed
 */

const longestRest = 15e3;

/** Loader keeps one part of a page loaded. A new load cancels the one under way. */
class Loader {
  /** When it next wants to run, on the clock of performance.now. */
  due = 0;
  /** @type {AbortController} */
  #running;

  /** @param {View} view @param {Load} load @param {Failed} failed @param {boolean} live */
  constructor(view, load, failed, live) {
    this.view = view;
    this.load = load;
    this.failed = failed;
    this.live = live;
  }

  /** @param {number} delay in ms, so that typing causes one load */
  async run(delay = 0) {
    this.#running?.abort();
    this.#running = new AbortController();
    const signal = AbortSignal.any([this.view.signal, this.#running.signal]);
    this.due = Infinity;
    if (delay) await new Promise(resolve => setTimeout(resolve, delay));
    if (signal.aborted) return;
    const began = performance.now();
    try {
      await this.load(signal);
      // What is costly to list is listed less often.
      if (this.live && !signal.aborted) this.due = performance.now() + Math.min(4 * (performance.now() - began), longestRest);
    } catch (error) {
      if (signal.aborted) return;
      if (!('status' in error)) reportError(error);
      if (error.status !== 400) this.due = 0;
      this.failed(error);
    }
  }
}

/** View is the life of one page: it keeps the page's parts loaded until the next is shown. */
export class View {
  #ended = new AbortController();
  /** @type {Loader[]} */
  #loaders = [];
  /** @type {((broker: API.Overview) => void)[]} */
  #onBroker = [];
  signal = this.#ended.signal;

  /**
   * @param {URLSearchParams} parameters
   * @param {API.Abilities} can what the user may do with the broker as a whole
   * @param {() => Promise<void>} askBroker
   */
  constructor(parameters, can, askBroker) {
    this.parameters = parameters;
    this.can = can;
    this.askBroker = askBroker;
  }

  /**
   * Loads a part now, after a change, a failure or an outage and, if it is live, all the time.
   * @param {Load} load @param {Failed} failed
   */
  keep(load, failed, live = true) {
    const loader = new Loader(this, load, failed, live);
    this.#loaders.push(loader);
    queueMicrotask(() => loader.run());
    return loader;
  }

  /** @param {(broker: API.Overview) => void} show */
  onBroker(show) { this.#onBroker.push(show); }
  /** @param {API.Overview} broker */
  showBroker(broker) { this.#onBroker.forEach(show => show(broker)); }
  poll() { this.#loaders.filter(loader => loader.due <= performance.now()).forEach(loader => loader.run()); }
  reload() { this.#loaders.forEach(loader => loader.run()); }
  end() { this.#ended.abort(); }

  /** @param {string} name of the menu's entry to mark */
  section(name) {
    for (const link of document.querySelector('nav').querySelectorAll('a')) link.ariaCurrent = link.hash === `#/${name}` ? 'page' : null;
  }
}
