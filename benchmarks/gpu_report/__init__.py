"""Every check and figure of docs/gpu.md, from one command: `make gpu-report`."""
