CREATE ROLE catalog LOGIN PASSWORD 'throwaway-catalog';
CREATE DATABASE catalog OWNER catalog;

CREATE ROLE billing LOGIN PASSWORD 'throwaway-billing';
CREATE DATABASE billing OWNER billing;

CREATE ROLE cdc LOGIN REPLICATION PASSWORD 'throwaway-cdc';

\connect billing
CREATE PUBLICATION tailrace_billing FOR ALL TABLES;
SET ROLE billing;
ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO cdc;
CREATE TABLE invoices (
    order_id bigint PRIMARY KEY,
    amount numeric(10, 2) NOT NULL,
    is_paid boolean NOT NULL DEFAULT false,
    issued_at timestamptz NOT NULL DEFAULT now()
);
