"""The OpenCL backend. Nothing else imports pyopencl, and this is imported only when a device is needed."""
