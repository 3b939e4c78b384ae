# yaml-language-server: $schema=../../container/wiring/wiring.schema.json
connections:
  default:
    url: ${BROKER_URL}
    user: ${BROKER_USER:-}
    password: ${BROKER_PASSWORD:-}

defaults:
  handlerTimeout: 30s
  redelivery: {maxRedeliveries: 4, delay: 10s, multiplier: 6, maxDelay: 1h}

listeners:
  place-order:
    destination: queue://orders.placed
    concurrency: ${ORDER_WORKERS:-3-10}
    transacted: true # the events that the handler sends commit with the acknowledgement

  expire-order:
    destination: queue://orders.deadline
    transacted: true

  collect-order:
    destination: queue://orders.collected

  order-status:
    destination: queue://orders.status
    concurrency: 1-4
    redelivery: {maxRedeliveries: 0} # whoever asked will not wait for a retry
