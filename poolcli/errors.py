"""The failures poolcli reports. Each message names the cause and the mend."""


class PoolError(Exception):
    """The request, a tensor or a file cannot be used as given."""

    exit_code = 2


class DeviceError(PoolError):
    """There is no usable device, or the device failed."""

    exit_code = 3


class PoolWarning(UserWarning):
    """The result is right, but it was not computed the way you would expect."""


def stray_index(convention: str) -> PoolError:
    return PoolError(
        f"an index names no cell of its own window under index={convention}; "
        "pass the indices that forward gives with the same options"
    )


def index_beyond_shape() -> PoolError:
    return PoolError("a window index points outside the unpooled tensor; give the input's shape with --shape")
