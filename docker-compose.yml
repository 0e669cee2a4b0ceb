# A throwaway Tailrace with all that it talks to: `docker compose up --build`. See docs/guides/deployment.md.
# Every password and the master key are public, so ports are published on loopback only. Keep no real data here.
name: tailrace

x-warehouse: &warehouse
  TAILRACE_MASTER_KEY: "7468726f77617761792074686972747974776f2062797465206b657920202020"
  CATALOG_PASSWORD: throwaway-catalog
  S3_SECRET_KEY: &s3-secret throwaway-s3

x-image: &image
  # With no `image`, each service has its own tag of the one cached build, and nothing tries to pull it.
  build: .
  init: true
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: on-failure

x-role: &role
  <<: *image
  environment: *warehouse
  volumes:
    - ./compose/tailrace.toml:/etc/tailrace/tailrace.toml:ro
    - /tmp  # on disk, as large transactions wait there
  stop_grace_period: 30s
  depends_on:
    mysql: {condition: service_healthy}
    postgres: {condition: service_healthy}
    kafka: {condition: service_healthy}
    s3: {condition: service_healthy}
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:9464/readyz', timeout=5)"]
    interval: 10s
    start_period: 2m

services:
  mysql:
    image: mysql:8.4.7
    command: [--binlog-row-metadata=FULL, --gtid-mode=ON, --enforce-gtid-consistency=ON]
    environment:
      MYSQL_ROOT_PASSWORD: throwaway-root
    volumes:
      - ./compose/mysql.sql:/docker-entrypoint-initdb.d/shop.sql:ro
      - mysql:/var/lib/mysql
    ports: ["127.0.0.1:13306:3306"]
    healthcheck:
      # By TCP, which the server that runs the first script does not offer.
      test: [CMD, mysqladmin, ping, --host=127.0.0.1, --port=3306, --user=shop, --password=throwaway-shop]
      interval: 3s
      start_period: 3m

  postgres:
    image: postgres:16.11
    command: [-c, wal_level=logical, -c, max_slot_wal_keep_size=4GB]
    environment:
      POSTGRES_PASSWORD: throwaway-root
    volumes:
      - ./compose/postgres.sql:/docker-entrypoint-initdb.d/billing.sql:ro
      - postgres:/var/lib/postgresql/data
    ports: ["127.0.0.1:15432:5432"]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --port=5432, --username=postgres]
      interval: 3s
      start_period: 3m

  kafka:
    image: apache/kafka:4.1.0
    environment:
      CLUSTER_ID: tailrace-throwaway-000
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://0.0.0.0:9092,CONTROLLER://127.0.0.1:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_LOG_RETENTION_HOURS: "24"
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: "0"
      KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: "1"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_NUM_PARTITIONS: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
    volumes:
      - kafka:/var/lib/kafka/data
    healthcheck:
      test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/9092"]
      interval: 3s
      start_period: 3m

  s3:
    # A community build of MinIO, whose own images were withdrawn. A folder in its data is a bucket.
    image: pgsty/minio:RELEASE.2026-08-04T00-00-00Z
    entrypoint: [sh, -c, "mkdir -p /data/lake && exec minio server --quiet --address 0.0.0.0:9000 /data"]
    environment:
      MINIO_ROOT_USER: tailrace
      MINIO_ROOT_PASSWORD: *s3-secret
      MINIO_BROWSER: "off"
      MINIO_UPDATE: "off"
    volumes:
      - s3:/data
    healthcheck:
      test: [CMD, mc, ready, local]
      interval: 3s
      start_period: 3m

  capture:
    <<: *role
    command: [run, --role, capture]
    environment:
      <<: *warehouse
      CDC_PASSWORD: throwaway-cdc

  process:
    <<: *role
    command: [run, --role, process]
    volumes:
      - ./compose/tailrace.toml:/etc/tailrace/tailrace.toml:ro
      - /tmp
      - cache:/var/cache/tailrace

  publish:
    <<: *role
    command: [run, --role, publish]

  console:
    <<: *role
    command: [console, --listen, "0.0.0.0:8080"]
    ports: ["127.0.0.1:8080:8080", "127.0.0.1:32010:32010"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:8080/readyz', timeout=5)"]
      interval: 10s
      start_period: 2m

  traffic:
    <<: *image
    entrypoint: [python, /etc/tailrace/traffic.py]
    environment:
      SHOP_URL: mysql://shop:throwaway-shop@mysql:3306/shop
      BILLING_URL: postgresql://billing:throwaway-billing@postgres:5432/billing
    volumes:
      - ./compose/traffic.py:/etc/tailrace/traffic.py:ro
    depends_on:
      mysql: {condition: service_healthy}
      postgres: {condition: service_healthy}

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./compose/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./monitoring/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: grafana/grafana:12.3.1
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/tailrace.json
    volumes:
      - ./compose/grafana/datasources.yml:/etc/grafana/provisioning/datasources/tailrace.yml:ro
      - ./compose/grafana/dashboards.yml:/etc/grafana/provisioning/dashboards/tailrace.yml:ro
      - ./monitoring/dashboard.json:/etc/grafana/dashboards/tailrace.json:ro
    ports: ["127.0.0.1:3000:3000"]
    depends_on: [prometheus]

volumes:
  cache:
  mysql:
  postgres:
  kafka:
  s3:
  prometheus:
