import os

# The suite runs in several processes, whose libraries' idle threads would spin on each other's cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
