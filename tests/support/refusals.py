import pytest

from poolcli import PoolError
from tests.support.command import invoked


def refusal(*arguments):
    """As `refused`, but in this process, which is quicker."""
    with pytest.raises(PoolError) as caught:
        invoked(*arguments)
    assert caught.value.exit_code == 2 and "\n" not in str(caught.value)
    return str(caught.value)
