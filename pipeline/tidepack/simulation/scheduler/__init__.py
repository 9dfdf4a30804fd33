"""kube-scheduler 1.34 with its default profile, but without preemption. It shares no code with the planner."""
