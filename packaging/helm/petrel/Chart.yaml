apiVersion: v2
name: petrel
description: A message broker that is compatible with ActiveMQ Classic
home: https://github.com/petrel/petrel
kubeVersion: ">=1.25.0-0"
# packaging/build sets both to the release's.
version: 0.0.0-devel
appVersion: 0.0.0-devel
