"""Times shmccl beside its peers. perf/compare is the command."""
