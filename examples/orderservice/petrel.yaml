# yaml-language-server: $schema=../../container/wiring/wiring.schema.json
shutdownTimeout: ${SHUTDOWN_TIMEOUT:-25s}

connections:
  default:
    url: ${BROKER_URL}
    user: ${BROKER_USER:-}
    password: ${BROKER_PASSWORD:-}

listeners:
  charge:
    destination: queue://orders.placed
    concurrency: 1-10 # each customer's orders still go one at a time
    handlerTimeout: 10s
    redelivery: {maxRedeliveries: 4, delay: 10s, multiplier: 6, maxDelay: 1h}
