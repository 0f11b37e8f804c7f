"""Serial, joblib and Dask execution of tasks."""
