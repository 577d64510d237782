image: plan.png
resolution: 0.1
origin: [-1.8, -4.5, 0.0]
negate: 0
occupied_thresh: 0.65
free_thresh: 0.196
