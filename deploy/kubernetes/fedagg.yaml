# The run's options, the same for every replica. Those that name files and addresses are in statefulset.yaml.

# Your etcd's client addresses, with commas between them.
cluster: etcd-0.etcd:2379,etcd-1.etcd:2379,etcd-2.etcd:2379
# A run's name in etcd. Another run needs another name, and empty volumes.
cluster-name: run1

clients-per-round: 10
rounds: 0
log-format: json
