"""The failures poolcli reports. Each message names the cause and the mend."""


class PoolError(Exception):
    """The request, a tensor or a file cannot be used as given."""

    exit_code = 2


class MalformedValue(PoolError):
    """An option's value cannot be read at all, as opposed to being out of range."""


class DeviceError(PoolError):
    """There is no usable device, or the device failed."""

    exit_code = 3


class UnsupportedType(DeviceError):
    """The device works, but not in this element type."""


class PoolWarning(UserWarning):
    """The result is right, but it was not computed the way you would expect."""
