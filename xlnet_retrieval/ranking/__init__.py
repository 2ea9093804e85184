"""Arrays in, scores out: fusion, kernel pooling and KNRM."""
