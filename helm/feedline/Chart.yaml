apiVersion: v2
name: feedline
description: A pool of CPU workers that make training batches for feedline's data loader
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
