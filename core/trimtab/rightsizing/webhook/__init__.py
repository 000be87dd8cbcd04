"""The admission webhook. It runs in a process of its own, since a plan holds the interpreter for seconds."""
