import {h, update} from './dom.js';
import {card, figure, muted, pill, table} from './widgets.js';

/** @param {API.Link} link */
const direction = link => link.duplex ? 'both ways' : link.dialed ? 'out' : 'in';

/** @param {View} view */
export function links(view) {
  const rows = h('div'), node = card('Network links', null, rows);
  node.hidden = true;
  view.onBroker(({stats}) => {
    node.hidden = !stats?.links;
    update(rows, table([
      {title: 'Name', cell: l => l.name},
      {title: 'Broker', cell: l => [l.peer ?? '', ' ', h('span', {class: 'mono'}, l.address)]},
      {title: 'Direction', cell: direction},
      {title: 'State', kind: 'wide', cell: l => [l.up ? pill('up', 'good') : pill('down', 'bad'), l.error && muted(` ${l.error}`)]},
      {title: 'Forwarded', kind: 'number', cell: l => figure(l.forwarded)},
      {title: 'Received', kind: 'number', cell: l => figure(l.received)},
    ], stats?.links ?? [], {}));
  });
  return node;
}
