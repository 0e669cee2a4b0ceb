# Two sources through Kafka into S3, a sink, and the console with Flight SQL.
mode: roles
masterKey: {name: tailrace-master-key}

config:
  warehouse:
    path: s3://lake/tailrace
    catalog: postgresql://tailrace:${CATALOG_PASSWORD:url}@catalog-db:5432/tailrace
    s3:
      endpoint: http://s3:9000
      access_key: ${S3_ACCESS_KEY}
      secret_key: ${S3_SECRET_KEY}
  kafka:
    bootstrap_servers: kafka:9092
  sources:
    shop:
      url: mysql://cdc:${SHOP_PASSWORD:url}@shop-db:3306/shop?ssl-mode=VERIFY_IDENTITY&ssl-ca=shop-ca.pem
    billing:
      url: postgresql://cdc:${BILLING_PASSWORD:url}@billing-db:5432/billing?sslmode=verify-full&sslrootcert=billing-ca.pem
  sinks:
    audit:
      type: kafka
      tables: ["shop.*"]
  flight:
    tls: {certificate_file: flight.pem, key_file: flight-key.pem}

secrets:
  CATALOG_PASSWORD: {name: catalog-db, key: password}
  S3_ACCESS_KEY: {name: lake, key: access-key}
  S3_SECRET_KEY: {name: lake, key: secret-key}
  SHOP_PASSWORD: {name: shop-db, key: password}
  BILLING_PASSWORD: {name: billing-db, key: password}
files:
  shop-ca.pem: {name: shop-db, key: ca.crt}
  billing-ca.pem: {name: billing-db, key: ca.crt}
  flight.pem: {name: flight-tls, key: tls.crt}
  flight-key.pem: {name: flight-tls, key: tls.key}

process: {replicas: 2}

console:
  enabled: true
  ingress: {enabled: true, host: tailrace.example.com, tlsSecret: tailrace-tls}

monitoring:
  serviceMonitor: {enabled: true}
  prometheusRule: {enabled: true}
  dashboard: {enabled: true}
