apiVersion: v2
name: shadowlane
description: Shadow traffic and canary rollouts for one LLM agent
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
