# Worker processes on this machine's CPU cores or GPUs.
kind: local
workers: auto
memory_gb: null
