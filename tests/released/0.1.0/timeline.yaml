apiVersion: trimtab.dev/v1alpha1
kind: Timeline
metadata: {name: a-short-day}
duration: 30m
nodeStartup: 90s
changes:
- {at: 1m, workloads: "shop/*", scale: 1.5, over: 10m}
- {at: 5m, groups: "*/small", soldOutFor: 4m}
- {at: 20m, workloads: [shop/*, "*/web"], replicas: 2}
