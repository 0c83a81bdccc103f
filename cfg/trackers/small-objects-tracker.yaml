# The default of `yolo track tile=`: Ultralytics' BoT-SORT, set to follow every box that `predict` reports.

tracker_type: botsort
new_track_thresh: 0.25 # the default conf of predict
track_high_thresh: 0.25
track_low_thresh: 0.1
fuse_score: false # IoU times a low score never confirms a track
gmc_method: sparseOptFlow # a moving camera shifts a small object by more than its size
match_thresh: 0.8
track_buffer: 30 # frames
with_reid: false # tiles have no common feature map, so the next two are unused
proximity_thresh: 0.5
appearance_thresh: 0.8
