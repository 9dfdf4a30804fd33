"""One pipeline step a module, written against the ports. Each can run twice, and none waits."""
