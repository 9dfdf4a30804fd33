"""The typed view of the cluster, and the pods' assignments with their transitions."""
