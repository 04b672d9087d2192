# Job arrays on a SLURM cluster.
kind: slurm
partition: null
minutes: 60
cpus: 1
gpus: 0
memory_gb: 8
workers: auto
runs_per_task: auto
max_tasks: 64
wait: true
sbatch: {}
