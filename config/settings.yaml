# For `tidepack --config`, or under `settings:` in the chart's values. docs/configuration.md has every setting.
clusterName: my-cluster
region: us-east-1
interruptionQueue: tidepack-my-cluster
limits: {hourlyCost: 200}
maxOwnerSharePerNode: 0.5
