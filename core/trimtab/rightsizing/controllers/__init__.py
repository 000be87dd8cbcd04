"""The controllers that `trimtab run` starts beside the node autoscaler."""
