"""Finding, probing and driving a device."""
