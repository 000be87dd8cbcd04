# Format v1alpha1, with every field. Later releases must go on reading this file: never edit it.
apiVersion: trimtab.dev/v1alpha1
kind: Config
disruption:
- groups: ["gpu-*", "db"]
  consolidationPolicy: WhenEmpty
  consolidateAfter: 30m
- groups: ["*"]
  consolidationPolicy: WhenEmptyOrUnderutilized
  expireAfter: 720h
  terminationGracePeriod: 48h
  budgets:
  - nodes: "20%"
  - {nodes: "0", reasons: [Drifted], schedule: "0 9 * * mon-fri", duration: 8h, timeZone: Europe/Berlin}
  - {nodes: "30%", per: 10m}
  - {nodes: "5", reasons: [Expired], schedule: "0 2 * * *", duration: 4h, otherwise: "0"}
discounts:
- {share: "28%", instanceTypes: ["m6i.*"]}
- {share: 0.1, groups: [db]}
flags:
  scale-down-unneeded-time: 5m
  max-nodes-total: 200
  steer: false
  startup-taint: [example.com/network, example.com/disk]
