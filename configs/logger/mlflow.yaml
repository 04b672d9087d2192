# Also log the runs to MLflow. Needs the mlflow extra.
_target_: gnn_runner.loggers.mlflow.MlflowLogger
# null is the variable MLFLOW_TRACKING_URI, or else sqlite:///mlflow.db.
tracking_uri: null
experiment: gnn-run
