"""Ordinary files give the same result as clean ones; bad ones are named for what they are."""

import contextlib
import io
import os
import pickle
import struct
import sys
from pathlib import Path

import numpy as np
import pytest

from poolcli import PoolError
from poolcli.tensors.reading import open_tensor
from tests.support.agreement import blocks_of_two
from tests.support.command import HALVE, invoked, poolcli, refused
from tests.support.refusals import refusal

ON_HOST = (*HALVE, "--device", "numpy")


@pytest.fixture
def pipe_in(monkeypatch):
    """Makes standard input a pipe that holds some bytes, which must be few enough to fit in it."""
    with contextlib.ExitStack() as pipes:

        def pipe_in(data):
            source, sink = os.pipe()
            os.write(sink, data)
            os.close(sink)
            monkeypatch.setattr(sys, "stdin", pipes.enter_context(os.fdopen(source)))
            return "-"

        yield pipe_in


def loaded(path):
    return open_tensor(path).source().whole()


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
def test_ordinary_files_by_path_and_by_pipe(x, pipe_in, form):
    name = "[bold] café 1:2.data"
    Path(name).write_bytes(ORDINARY[form](x))
    invoked("forward", name, *ON_HOST, "-o", "exactly this")
    assert Path("exactly this").read_bytes() == npy(blocks_of_two(x).max(-1), (1, 0))
    np.testing.assert_array_equal(loaded(pipe_in(ORDINARY[form](x))), x, strict=True)


@pytest.mark.parametrize("form", ["fortran", "unaligned", "npz"])
def test_large_files_are_mapped_to_the_same_values(x, rng, form):
    large = rng.standard_normal((2, 3, 900, 800), np.float32)
    data = claiming(large.shape, data=large.tobytes()) if form == "unaligned" else ORDINARY[form](large)
    Path("large").write_bytes(data)
    assert open_tensor("large").release
    np.testing.assert_array_equal(loaded("large"), large)
    if form == "unaligned":
        result = poolcli("forward", "-", *HALVE, "-o", "-", "--chunk-size", "1M", input=data)
        assert result.raw == npy(blocks_of_two(large).max(-1))


@pytest.mark.parametrize("name", ["x.csv", "x.tsv", "x.h", "x.log", "output", "-"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_text_is_known_by_its_content(x, pipe_in, name, encoding):
    data = "// température\n1.5 2\n3 4\n".encode(encoding)
    Path(name).write_bytes(data)
    assert loaded(pipe_in(data) if name == "-" else name).tolist() == [[1.5, 2], [3, 4]]


def test_the_command_says_what_it_read_a_text_as(x):
    Path("x.csv").write_text("a,b\n1.5,2\n3,4\n")
    Path("y.txt").write_text("4")
    check = ("check", "x.csv", *HALVE, "--y", "y.txt")
    assert invoked(*check).err == "read x.csv as 2x2 float32\nread y.txt as 1x1 float32\n"
    assert invoked(*check, "--quiet").err == ""
    assert "larger than" in refused("forward", "-", "-k", 3, input=b"1 2\n3 4")


def test_an_archive_of_several_arrays_needs_a_name(x):
    np.savez("both.npz", first=-x, second=x)
    for path in ("both.npz", "both.npz:third"):
        with pytest.raises(PoolError, match="first, second"):
            loaded(path)
    np.testing.assert_array_equal(loaded("both.npz:second"), x)


@pytest.mark.parametrize("stored_as", ["V2", "<u2"])
def test_bfloat16_is_read_as_such_and_goes_back_the_same_way(x, stored_as):
    np.save("narrow.npy", (x.view(np.uint32) >> 16).astype(np.uint16).view(stored_as))
    invoked("forward", "narrow.npy", *ON_HOST, "--read-as", "bfloat16", "-o", "y.npy")
    y = np.load("y.npy")
    assert y.dtype == stored_as
    np.testing.assert_array_equal(
        (y.view(np.uint16).astype(np.uint32) << 16).view(np.float32), blocks_of_two(x).max(-1)
    )
    invoked("check", "narrow.npy", *HALVE, "--read-as", "bfloat16", "--y", "y.npy")


CLEAN = npy(np.ones((4, 4), np.float32))
BAD = {
    "is empty": b"",
    "truncated inside its header": CLEAN[:20],
    "is truncated: its header promises 64 bytes": CLEAN[:-1],
    "3 trailing bytes": CLEAN + b"abc",
    "raw dump": np.ones(16, np.float32).tobytes(),
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n",
    "holds float8": claiming((4,), "<V1", bytes(4)),
    "float8 or a narrower type": claiming((4,), "<f1", bytes(4)),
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
def test_bad_files_are_named(x, pipe_in, words):
    Path("bad.npy").write_bytes(BAD[words])
    assert words in refusal("forward", "bad.npy", *ON_HOST)
    with pytest.raises(PoolError, match=words.replace("--dtype uint8", "uint8")):
        loaded(pipe_in(BAD[words]))


@pytest.mark.parametrize(
    ("path", "words"), [("missing", "No such file"), (".", "Is a directory"), ("x.npy", "is text")]
)
def test_paths_that_are_not_what_they_seem(x, path, words):
    Path("x.npy").write_text("1,2\n3,4\n")
    with pytest.raises(PoolError, match=words):
        loaded(path)


@pytest.mark.parametrize("original", [CLEAN, npz(np.savez_compressed, a=np.ones((4, 4)))], ids=["npy", "npz"])
def test_mangled_files_open_or_are_refused(tmp_path, rng, original):
    path, opened = tmp_path / "mangled", 0
    for _ in range(1000):
        data = bytearray(original)
        for at in rng.integers(len(data), size=rng.integers(1, 4)):
            data[at] = rng.choice([*b"(){}[],:'019-eLOV<>| \\", rng.integers(256)])
        path.write_bytes(data)
        with contextlib.suppress(PoolError):
            opened += open_tensor(str(path)).source().whole().size > 0
    assert 0 < opened < 1000
