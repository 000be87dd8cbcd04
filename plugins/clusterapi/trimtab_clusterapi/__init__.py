"""MachineDeployments, MachineSets and MachinePools."""
