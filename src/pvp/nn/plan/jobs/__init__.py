"""Jobs: for each kind of op, the choice of kernel and the calls that compute any part of its output."""
