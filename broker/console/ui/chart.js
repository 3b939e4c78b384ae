import {get} from './api.js';
import {h, put, svg} from './dom.js';
import {clock, compact, count, rate} from './format.js';
import {card, liveRate} from './widgets.js';

const margin = {left: 54, right: 18, top: 8, bottom: 28};
const shortestSpan = 60e3;

/**
 * ceiling returns a round number, at least n, whose quarters are round too.
 * @param {number} n
 */
function ceiling(n) {
  const magnitude = 10 ** Math.floor(Math.log10(Math.max(n, 4) / 4));
  return 4 * magnitude * [1, 2, 3, 5, 10].find(step => 4 * magnitude * step >= n);
}

class Chart {
  /** @type {(Omit<API.Sample, 'time'> & {time: number})[]} */
  #samples = [];
  /** @type {number | null} */
  #pointer = null;
  #legend = h('div');

  /**
   * @param {string} title
   * @param {{label: string, field: 'inRate' | 'outRate' | 'messages', tone: string, format: (n: number) => Content}[]} series
   * @param {AbortSignal} signal
   */
  constructor(title, series, signal) {
    this.series = series;
    this.plot = svg('svg', {
      class: 'chart', role: 'img', 'aria-label': title,
      pointermove: event => this.#point(event.clientX - this.plot.getBoundingClientRect().left),
      pointerleave: () => this.#point(null),
    });
    this.node = card(title, this.#legend, this.plot);
    addEventListener('resize', () => this.#draw(), {signal});
  }

  /** @param {API.Sample[]} samples */
  show(samples) {
    this.#samples = samples.map(sample => ({...sample, time: Date.parse(sample.time)}));
    this.#draw();
  }

  /** @param {number | null} x */
  #point(x) {
    this.#pointer = x;
    this.#draw();
  }

  #draw() {
    const samples = this.#samples, last = samples.at(-1);
    if (!last) return put(this.plot, svg('text', {x: '50%', y: '45%', 'text-anchor': 'middle'}, 'Waiting for the first sample'));
    const {width, height} = this.plot.getBoundingClientRect();
    const right = width - margin.right, bottom = height - margin.bottom;
    const span = Math.max(last.time - samples[0].time, shortestSpan);
    const top = ceiling(Math.max(...samples.flatMap(sample => this.series.map(({field}) => sample[field]))));
    /** @param {number} time */
    const x = time => right - (last.time - time) / span * (right - margin.left);
    /** @param {number} value */
    const y = value => bottom - value / top * (bottom - margin.top);
    /** @param {{time: number}} sample */
    const distance = sample => Math.abs(x(sample.time) - this.#pointer);
    const pointing = this.#pointer !== null;
    const shown = pointing ? samples.reduce((a, b) => distance(b) < distance(a) ? b : a) : last;

    const grid = [0, 1, 2, 3, 4].map(i => top * i / 4).map(value => [
      svg('line', {x1: margin.left, x2: right, y1: y(value), y2: y(value)}),
      svg('text', {x: margin.left - 9, y: y(value) + 4, 'text-anchor': 'end'}, compact(value)),
    ]);
    const times = ['start', 'middle', 'end'].map((anchor, i) => {
      const time = last.time - span * (1 - i / 2);
      return svg('text', {x: x(time), y: height - 10, 'text-anchor': anchor}, clock(time));
    });
    const traces = this.series.map(({field, tone}) => {
      const line = 'M' + samples.map(sample => `${x(sample.time).toFixed(1)} ${y(sample[field]).toFixed(1)}`).join('L');
      return svg('g', {class: tone},
        svg('path', {class: 'area', d: `${line}V${bottom}H${x(samples[0].time)}Z`}),
        svg('path', {class: 'trace', d: line}),
        svg('circle', {cx: x(shown.time), cy: y(shown[field]), r: 4}));
    });
    const cursor = pointing && svg('line', {class: 'cursor', x1: x(shown.time), x2: x(shown.time), y1: margin.top, y2: bottom});
    put(this.plot, grid, times, cursor, traces);
    put(this.#legend, pointing && h('span', {class: 'legend time'}, clock(shown.time)),
      this.series.map(({label, field, tone, format}) => h('span', {class: `legend ${tone}`}, label, h('b', {}, format(shown[field])))));
  }
}

/**
 * charts shows the rates and the depth of a destination, or else of the broker.
 * @param {View} view @param {string} [destination]
 */
export function charts(view, destination) {
  const both = [
    new Chart('Messages a second', [
      {label: 'In', field: 'inRate', tone: 'in', format: n => liveRate(rate(n))},
      {label: 'Out', field: 'outRate', tone: 'out', format: n => liveRate(rate(n))},
    ], view.signal),
    new Chart('Depth', [{label: 'Messages', field: 'messages', tone: 'depth', format: count}], view.signal),
  ];
  const node = h('div', {class: 'columns'}, both.map(chart => chart.node));
  view.keep(async signal => {
    const samples = await get('history', {destination}, signal);
    node.hidden = false;
    both.forEach(chart => chart.show(samples));
  }, error => node.hidden = error.status !== 0);
  return node;
}
