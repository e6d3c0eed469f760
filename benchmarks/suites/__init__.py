"""The benchmark definitions: tasks, grids, speed, resuming and LQR."""
