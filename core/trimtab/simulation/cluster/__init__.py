"""Kubernetes' control plane and kubelets, simulated."""
