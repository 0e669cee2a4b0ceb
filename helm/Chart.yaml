apiVersion: v2
name: tailrace
description: Mirrors MySQL and Postgres into encrypted Delta Lake tables, with a change feed
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.27.0-0"
