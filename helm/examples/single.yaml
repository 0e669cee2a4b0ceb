# One pod and one volume, with no Kafka, S3 or catalog server.
mode: single
masterKey: {name: tailrace-master-key}
persistence: {enabled: true, size: 100Gi}

config:
  warehouse:
    path: /var/lib/tailrace/warehouse
  sources:
    billing:
      url: postgresql://cdc:${BILLING_PASSWORD:url}@billing-db:5432/billing
  sinks:
    archive:
      type: file
      tables: ["billing.*"]
      path: /var/lib/tailrace/events

secrets:
  BILLING_PASSWORD: {name: billing-db, key: password}

console: {enabled: true}
