apiVersion: v2
name: operator
description: Stands in for an operator's chart, with a templated CRD, a hook, aggregated roles, a controller and a webhook.
version: 2.2.1
