"""The tuning that a new profile starts with, as chosen on the shipped calibration's calls."""

from streamd_pipeline.tuning import Tuning

TUNING = Tuning(
    change_nats=-4.5,
    newcomer_nats=-2.0,
    doubt_nats=-2.0,
    check_nats=-4.75,
    echoing_db=4.0,
    usual_db=-18.0,
    echo_db=14.0,
    echo_db_per_nat=2.0,
    turn_s=4.5,
    sure_nats=4.0,
    patience=0.25,
    look_s=45.0,
    early_nat_s=3.0,
    keep_share=0.3,
)
