"""Network file systems, simulated by a table of mounts and by a `flock` that fails."""

import errno
import fcntl
import os
from pathlib import Path

import numpy as np
import pytest

import lumen_store as ls
from lumen_store.storage import mounts


@pytest.fixture
def mount(tmp_path, monkeypatch):
    def as_kind(kind, options):
        device, table = tmp_path.stat().st_dev, tmp_path / f"{kind}-{options}"
        table.write_text(
            f"36 35 {os.major(device)}:{os.minor(device)} / /data rw shared:1 - {kind} host:/ {options}\n"
        )
        monkeypatch.setattr(mounts, "TABLE", table)

    return as_kind


@pytest.mark.parametrize(
    ("kind", "access", "is_mapped"),
    [("ext4", "auto", True), ("nfs4", "auto", False), ("lustre", "mmap", True)],
)
def test_a_network_file_system_is_mapped_only_on_request(tmp_path, mount, kind, access, is_mapped):
    mount(kind, "rw,local_lock=none")
    ls.convert({"x": np.arange(1000)}, tmp_path / "s.h5")
    store = ls.open(tmp_path / "s.h5", access=access)
    assert store["x"][[900, 3]].tolist() == [900, 3]
    assert (str(tmp_path / "s.h5") in Path("/proc/self/maps").read_text()) == is_mapped


@pytest.mark.parametrize("fault", ["nolock", errno.ENOSYS, errno.ENOLCK])
def test_a_writer_that_gets_no_lock_changes_nothing(tmp_path, mount, monkeypatch, fault):
    def refuse(*_):
        raise OSError(fault, os.strerror(fault))

    ls.convert({"x": np.arange(10)}, store := tmp_path / "s.zarr")
    if fault == "nolock":
        mount("nfs", "rw,nolock")
    else:
        monkeypatch.setattr(fcntl, "flock", refuse)
    with pytest.raises(ls.StorageError, match="gives no lock"):
        ls.mark_folds(store, 2)
    assert list(ls.open(store).columns) == ["x"]
