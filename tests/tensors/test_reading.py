"""Ordinary files give the same result as clean ones; bad ones are named for what they are."""

import contextlib
import io
import pickle
import struct
from pathlib import Path

import numpy as np
import pytest

from poolcli import PoolError
from poolcli.tensors.reading import open_tensor
from tests.support.agreement import blocks_of_two
from tests.support.command import HALVE, poolcli, refused


def npy(array, version=None):
    buffer = io.BytesIO()
    np.lib.format.write_array(buffer, array, version)
    return buffer.getvalue()


def npz(save=np.savez, **arrays):
    buffer = io.BytesIO()
    save(buffer, **arrays)
    return buffer.getvalue()


def with_header(text, data=b""):
    return b"\x93NUMPY\x01\x00" + struct.pack("<H", len(text) + 1) + text.encode() + b"\n" + data


def claiming(shape, descr="<f4", data=b""):
    return with_header(repr({"descr": descr, "fortran_order": False, "shape": shape}), data)


ORDINARY = {
    "fortran": lambda x: npy(np.asfortranarray(x)),
    "big-endian": lambda x: npy(x.astype(">f4")),
    "version 2": lambda x: npy(x, (2, 0)),
    "version 3": lambda x: npy(x, (3, 0)),
    "unaligned": lambda x: with_header("{'descr':'<f4','fortran_order':False,'shape':(2L,3,6,8,)}", x.tobytes()),
    "npz": lambda x: npz(only=x),
    "compressed npz": lambda x: npz(np.savez_compressed, only=np.asfortranarray(x)),
}


@pytest.mark.parametrize("form", ORDINARY)
def test_ordinary_files_by_path_and_by_pipe(x, form):
    name, expected = "[bold] café 1:2.data", npy(blocks_of_two(x).max(-1), (1, 0))
    Path(name).write_bytes(ORDINARY[form](x))
    poolcli("forward", name, *HALVE, "-o", "exactly this")
    assert Path("exactly this").read_bytes() == expected
    assert poolcli("forward", "-", *HALVE, "-o", "-", input=ORDINARY[form](x)).raw == expected


@pytest.mark.parametrize("form", ["fortran", "unaligned", "npz"])
def test_large_files_are_mapped_to_the_same_values(x, rng, form):
    large = rng.standard_normal((2, 3, 900, 800), np.float32)
    data = claiming(large.shape, data=large.tobytes()) if form == "unaligned" else ORDINARY[form](large)
    Path("large").write_bytes(data)
    for path, piped in (("large", None), ("-", data)):
        result = poolcli("forward", path, *HALVE, "-o", "-", "--chunk-size", "1M", input=piped)
        assert result.raw == npy(blocks_of_two(large).max(-1))


def test_an_archive_of_several_arrays_needs_a_name(x):
    np.savez("both.npz", first=-x, second=x)
    assert "first, second" in refused("forward", "both.npz", *HALVE)
    assert "first, second" in refused("forward", "both.npz:third", *HALVE)
    assert poolcli("forward", "both.npz:second", *HALVE, "-o", "-").raw == npy(blocks_of_two(x).max(-1))


@pytest.mark.parametrize("stored_as", ["V2", "<u2"])
def test_bfloat16_is_read_as_such_and_goes_back_the_same_way(x, stored_as):
    np.save("narrow.npy", (x.view(np.uint32) >> 16).astype(np.uint16).view(stored_as))
    poolcli("forward", "narrow.npy", *HALVE, "--read-as", "bfloat16", "-o", "y.npy")
    y = np.load("y.npy")
    assert y.dtype == stored_as
    np.testing.assert_array_equal(
        (y.view(np.uint16).astype(np.uint32) << 16).view(np.float32), blocks_of_two(x).max(-1)
    )
    poolcli("check", "narrow.npy", *HALVE, "--read-as", "bfloat16", "--y", "y.npy")


CLEAN = npy(np.ones((4, 4), np.float32))
BAD = {
    "is empty": b"",
    "truncated inside its header": CLEAN[:20],
    "is truncated: its header promises 64 bytes": CLEAN[:-1],
    "3 trailing bytes": CLEAN + b"abc",
    "raw dump": np.ones(16, np.float32).tobytes(),
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n",
    "is text": b"1,2\n3,4\n",
    "is a pickle": pickle.dumps([1]),
    "object dtype": claiming((1,), "|O", pickle.dumps([1])),
    "complex dtype": npy(np.ones((4, 4), np.complex64)),
    "structured dtype": npy(np.ones((4, 4), "f4,i4")),
    "--dtype uint8": npy(np.ones((4, 4), bool)),
    "--read-as bfloat16": npy(np.zeros((4, 4), "V2")),
    "promises 4000000000000 bytes": claiming((10**6, 10**6)),
    "rank 40": claiming((1,) * 40, data=bytes(4)),
    "claims a header": b"\x93NUMPY\x02\x00\xff\xff\xff\xff",
    "version 9.0": b"\x93NUMPY\x09\x00" + CLEAN[8:],
    "damaged header": with_header("__import__('os')"),
    "damaged or truncated .npz": npz(a=np.ones(9))[:-30],
}


@pytest.mark.parametrize("words", BAD)
def test_bad_files_are_named(x, words):
    Path("bad.npy").write_bytes(BAD[words])
    assert words in refused("forward", "bad.npy", *HALVE)
    assert words in refused("forward", "-", *HALVE, input=BAD[words])


def test_paths_that_are_no_files(x):
    assert "No such file" in refused("forward", "missing.npy", *HALVE)
    assert "Is a directory" in refused("forward", ".", *HALVE)


@pytest.mark.parametrize("original", [CLEAN, npz(np.savez_compressed, a=np.ones((4, 4)))], ids=["npy", "npz"])
def test_mangled_files_open_or_are_refused(tmp_path, rng, original):
    path, opened = tmp_path / "mangled", 0
    for _ in range(3000):
        data = bytearray(original)
        for at in rng.integers(len(data), size=rng.integers(1, 4)):
            data[at] = rng.choice([*b"(){}[],:'019-eLOV<>| \\", rng.integers(256)])
        path.write_bytes(data)
        with contextlib.suppress(PoolError):
            opened += open_tensor(str(path)).source().whole().size > 0
    assert 0 < opened < 3000
