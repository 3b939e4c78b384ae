# Prometheus alert rules for Petrel. Name this file under rule_files, and scrape every broker,
# standbys too. The brokers of a cluster or a failover pair share a job that has no others.
groups:
  - name: petrel-broker
    rules:
      - alert: PetrelDown
        expr: up == 0 and on (job, instance) max_over_time(petrel_info[1d])
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer"
      - alert: PetrelNotServing
        expr: max by (job) (petrel_serving) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No broker of {{ $labels.job }} accepts clients"
      - alert: PetrelStoreUnreachable
        expr: petrel_store_healthy == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot use its store"
      - alert: PetrelStoreSlow
        expr: histogram_quantile(0.99, rate(petrel_store_sync_duration_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The store of {{ $labels.instance }} takes {{ $value | humanizeDuration }} over its slowest writes"
      - alert: PetrelSendsBlocked
        expr: petrel_parked_sends > 0 or petrel_disk_full == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Sends to {{ $labels.instance }} wait for room"
      - alert: PetrelDiskFilling
        expr: petrel_disk_free_bytes < 2^30 or predict_linear(petrel_disk_free_bytes[1h], 4 * 3600) < 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The disk of {{ $labels.instance }} has under 1 GiB free, or fills within four hours"
      - alert: PetrelNearLimit
        # A backlog's cache takes memory that is spare, so only the limits on disk count here.
        expr: petrel_usage_bytes{resource!="memory"} / (petrel_limit_bytes > 0) > 0.85
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has used {{ $value | humanizePercentage }} of its {{ $labels.resource }} limit"
      - alert: PetrelCertificateExpiring
        expr: petrel_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The certificate of {{ $labels.port }} on {{ $labels.instance }} expires within two weeks, or has expired"
      - alert: PetrelMemberUnreachable
        expr: petrel_member_reachable == 0 and on (job, instance) petrel_master == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The master of {{ $labels.job }} cannot reach member {{ $labels.member }}"
      - alert: PetrelNotInSync
        expr: petrel_in_sync == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} could not take over"

  - name: petrel-messages
    rules:
      - alert: PetrelOldMessage
        expr: petrel_destination_oldest_message_age_seconds{kind="queue"} > 900 unless petrel_destination_dead_letters
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A message has waited in {{ $labels.destination }} for {{ $value | humanizeDuration }}"
      - alert: PetrelOldSubscriptionMessage
        expr: petrel_subscription_oldest_message_age_seconds > 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A message has waited for {{ $labels.subscription }} of {{ $labels.client_id }} for {{ $value | humanizeDuration }}"
      - alert: PetrelConsumerStuck
        expr: petrel_consumer_last_ack_age_seconds > 300
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "A consumer of {{ $labels.destination }} has acknowledged nothing for {{ $value | humanizeDuration }}"
      - alert: PetrelDeadLetters
        expr: petrel_destination_dead_letters > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.destination }} holds {{ $value }} dead letters"
