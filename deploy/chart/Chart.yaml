apiVersion: v2
name: roundel
description: One training job, static or elastic
type: application
version: 0.1.0
# For an elastic job's successPolicy.
kubeVersion: ">= 1.31.0-0"
