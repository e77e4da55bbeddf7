"""Work on recordings: training, calibration and evaluation."""
