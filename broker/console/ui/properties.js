import {h} from './dom.js';
import {button} from './widgets.js';

const types = ['string', 'boolean', 'int', 'long', 'double', 'float', 'short', 'byte'];

/** @param {string} text @returns {string} the type that it looks like. A leading zero, as in 007, makes it a string. */
function likelyType(text) {
  if (text === 'true' || text === 'false') return 'boolean';
  if (/^-?(0|[1-9]\d*)\.\d+$/.test(text)) return 'double';
  if (!/^(0|-?[1-9]\d*)$/.test(text)) return 'string';
  /** @param {number} bits */
  const fits = bits => BigInt.asIntN(bits, BigInt(text)) === BigInt(text);
  return fits(32) ? 'int' : fits(64) ? 'long' : 'string';
}

function propertyRow() {
  let chosen = false;
  /** @type {(label: string, input?: Listener<FieldEvent>) => HTMLInputElement} */
  const input = (label, input) => h('input', {'aria-label': `Property ${label.toLowerCase()}`, placeholder: label, spellcheck: 'false', autocomplete: 'off', input});
  const type = h('select', {'aria-label': 'Property type', change: () => chosen = true}, types.map(name => h('option', {}, name)));
  /** @param {FieldEvent} event */
  const suggest = ({target}) => {
    if (!chosen) type.value = likelyType(target.value);
  };
  /** @type {HTMLElement} */
  const row = h('div', {class: 'property'}, input('Name'), input('Value', suggest), type,
    h('button', {type: 'button', class: 'quiet', 'aria-label': 'Remove the property', click: () => row.remove()}, '×'));
  return row;
}

/**
 * The rows of a message's properties. Each shows the type that will be sent, which follows the value until the user chooses one.
 * @returns {{node: HTMLElement, read: () => Record<string, {type: string, value: string}>}}
 */
export function propertyEditor() {
  const rows = h('div', {class: 'properties'}, propertyRow());
  function add() {
    rows.append(propertyRow());
    rows.lastElementChild.querySelector('input').focus();
  }
  function read() {
    const properties = new Map();
    for (const row of rows.children) {
      const [typed, value] = [...row.querySelectorAll('input')].map(input => input.value);
      const name = typed.trim(), type = row.querySelector('select').value;
      if (!name && value) throw new Error(`The property with the value ${value} needs a name.`);
      if (properties.has(name)) throw new Error(`There are two properties named ${name}.`);
      if (name) properties.set(name, {type, value: type === 'string' ? value : value.trim()});
    }
    return Object.fromEntries(properties);
  }
  return {read, node: h('fieldset', {}, h('legend', {}, 'Properties'), rows, button('Add a property', add, 'quiet'))};
}
