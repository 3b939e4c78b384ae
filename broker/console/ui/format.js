const whole = new Intl.NumberFormat('en', {maximumFractionDigits: 0});
const short = new Intl.NumberFormat('en', {notation: 'compact', maximumFractionDigits: 1});

/** @param {number} n */
export const count = n => whole.format(n);
/** @param {number} n */
export const compact = n => short.format(n);
/** @param {number} n */
export const rate = n => n > 0 && n < 10 ? n.toFixed(1) : count(n);
/** @param {number} n @param {string} noun */
export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? '' : 's'}`;

/** @type {(seesAll: boolean, things: string) => string} */
export const noneSeen = (seesAll, things) => seesAll ? `No ${things}` : `No ${things} that you may see`;

/** @param {number} n */
export function bytes(n) {
  const power = Math.min(Math.floor(Math.log2(Math.max(n, 1)) / 10), 6);
  const scaled = n / 1024 ** power;
  return `${scaled.toFixed(power && scaled < 10 ? 1 : 0)} ${['B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB', 'EiB'][power]}`;
}

/** @type {[number, string][]} */
const timeUnits = [[864e5, 'd'], [36e5, 'h'], [6e4, 'min'], [1e3, 's']];

/** @param {number} ms */
export function span(ms) {
  const [size, unit] = timeUnits.find(([size]) => ms >= size) ?? [1, 'ms'];
  return `${Math.floor(ms / size)} ${unit}`;
}

/** @param {string | number} time */
export function relative(time) {
  const ms = new Date(time).getTime() - Date.now();
  if (!time || Number.isNaN(ms)) return '';
  if (Math.abs(ms) < 1000) return 'now';
  return ms > 0 ? `in ${span(ms)}` : `${span(-ms)} ago`;
}

/** @param {string | number} time */
export const moment = time => time ? new Date(time).toLocaleString([], {dateStyle: 'medium', timeStyle: 'medium', hourCycle: 'h23'}) : '';
/** @param {number} time */
export const clock = time => new Date(time).toLocaleTimeString([], {hourCycle: 'h23'});
/** @param {string} destination */
export const nameOf = destination => destination.slice(destination.indexOf('://') + 3);
/** @param {string} destination */
export const kindOf = destination => destination.slice(0, destination.indexOf('://'));

/** @param {string} base64 */
export function hex(base64) {
  return [...atob(base64)].map(c => c.charCodeAt(0).toString(16).padStart(2, '0')).join(' ');
}
